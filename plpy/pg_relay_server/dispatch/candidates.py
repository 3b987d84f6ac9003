"""Finding and locking due rows.

The queue is a set of lines, one for each channel and track. Every query reads the front of one line, so
its cost does not depend on what waits elsewhere.
"""

from typing import NamedTuple

from pg_relay_server.dispatch.statement import Row, Statement, as_json

# The predicate of the indexes queue_due, queue_key and queue_channel_key.
_WAITING = "q.resolved_at IS NULL AND q.run_id IS NULL AND NOT q.paused"

# How many rows of a keyed line are read before concluding that one key's backlog hides the others.
_KEY_WINDOW = 200
# How many rows of a line are read to foresee a crowd.
_CROWD_WINDOW = 100


class Line(NamedTuple):
    channel: str
    track: str
    head_us: int
    next_us: int | None
    """When the first row that is not yet due will be."""
    batched: bool
    max_concurrency: int | None


class Survey(NamedTuple):
    now_us: int
    node_id: int
    lines: list[Line]


class Candidate(NamedTuple):
    """A locked, due row. For a retry or manual run the options are those of its job."""

    id: int
    history_id: int
    job_name: str | None
    cause: str
    attempt: int
    refire: bool
    run_at_us: int
    scheduled_us: int
    scheduled_for: str
    expired: bool
    max_lateness_us: int | None
    spec: str | None
    zone: str
    key_hash: int | None
    owner: str
    by_admin: bool
    alerts: bool
    refusal: str | None
    channel: str
    action_type: str
    action: str | None
    payload: str | None
    detached: bool
    timeout_seconds: float | None
    run_as: str | None
    login: bool
    database: str | None
    settings: str | None
    message_key: str

    @property
    def is_job_row(self) -> bool:
        return self.job_name is not None and self.id == self.history_id

    @property
    def uses_pool(self) -> bool:
        """Otherwise it needs no connection, or one of its own."""
        own_connection = self.login or self.database is not None or self.settings is not None
        return not (own_connection or self.action_type == "notify" or self.refusal)


# Hops through each channel's tracks from head to head. Plain events are looked for apart, from the
# claimer's floor in $1 if it has one, so that a poll does not walk over events that VACUUM cannot remove yet.
_SURVEY = Statement(
    f"""
    WITH RECURSIVE here AS MATERIALIZED (SELECT clock_timestamp() AS now, pgrelay._this_node() AS node_id),
    open AS MATERIALIZED (
        SELECT c.name AS channel, c.batched, c.max_concurrency, here.node_id
        FROM here, pgrelay.channel AS c WHERE NOT c.paused AND pgrelay._may_launch(c.node_restricted)),
    line AS (
        SELECT open.*, n.* FROM open CROSS JOIN LATERAL (
            SELECT q.track, q.run_at FROM pgrelay.queue AS q
            WHERE q.node_id = open.node_id AND q.channel = open.channel AND q.track < 'event' AND {_WAITING}
            ORDER BY q.track, q.run_at LIMIT 1) AS n
        UNION ALL
        SELECT line.channel, line.batched, line.max_concurrency, line.node_id, n.*
        FROM line CROSS JOIN LATERAL (
            SELECT q.track, q.run_at FROM pgrelay.queue AS q
            WHERE q.node_id = line.node_id AND q.channel = line.channel
              AND q.track > line.track AND q.track < 'event' AND {_WAITING}
            ORDER BY q.track, q.run_at LIMIT 1) AS n)
    SELECT pgrelay._to_micros(here.now) AS now_us, here.node_id, head.channel, head.track,
           pgrelay._to_micros(head.run_at) AS head_us, head.batched, head.max_concurrency,
           pgrelay._to_micros(CASE WHEN head.run_at > here.now THEN head.run_at ELSE (
               SELECT q.run_at FROM pgrelay.queue AS q
               WHERE q.node_id = here.node_id AND q.channel = head.channel AND q.track = head.track
                 AND q.run_at > here.now AND {_WAITING}
               ORDER BY q.run_at LIMIT 1) END) AS next_us
    FROM here LEFT JOIN (
        SELECT * FROM line
        UNION ALL
        SELECT open.*, n.* FROM open CROSS JOIN LATERAL (
            SELECT q.track, q.run_at FROM pgrelay.queue AS q
            WHERE q.node_id = open.node_id AND q.channel = open.channel AND q.track = 'event' AND {_WAITING}
              AND q.run_at >= coalesce(
                  CASE WHEN open.batched THEN pgrelay._from_micros(($1 -> open.channel ->> 0)::bigint) END,
                  '-infinity')
            ORDER BY q.run_at LIMIT 1) AS n
    ) AS head ON true
    """,
    "jsonb",
)


def _locking(which: str) -> str:
    """Locks up to $4 rows of channel $2 that are due at $3, and their jobs, leaving out each lane:role in $5.

    The job's row lock keeps two claims from taking two runs of one job at the same moment.
    """
    return f"""
        WITH due AS MATERIALIZED (
            SELECT q, j FROM pgrelay.queue AS q JOIN pgrelay.queue AS j ON j.id = coalesce(q.job_id, q.id)
            WHERE {which} AND q.node_id = $1 AND q.channel = $2 AND q.run_at <= pgrelay._from_micros($3)
              AND (q.by_admin OR j.job_name IS NULL
                   OR CASE WHEN j.detached THEN 'detached:' ELSE 'inline:' END || q.owner <> ALL ($5))
              AND (SELECT true FROM pgrelay.lease AS l
                   WHERE l.job_name = j.job_name AND l.node_id = $1) IS NULL
            ORDER BY q.run_at, q.id LIMIT $4
            FOR UPDATE OF q, j SKIP LOCKED)
        SELECT (q).id, (j).id AS history_id, (j).job_name, pgrelay._cause(q) AS cause, (q).attempt,
               (q).refire, pgrelay._to_micros((q).run_at) AS run_at_us,
               pgrelay._to_micros(coalesce((q).scheduled_for, (q).run_at)) AS scheduled_us,
               to_json(coalesce((q).scheduled_for, (q).run_at)) #>> '{{}}' AS scheduled_for,
               coalesce((j).expire_at <= pgrelay._from_micros($3), false) AS expired,
               (extract(epoch FROM (q).max_lateness) * 1000000)::bigint AS max_lateness_us,
               (q).spec, coalesce((q).timezone, current_setting('TimeZone')) AS zone, (q).key_hash,
               (j).owner, (j).by_admin, (j).on_failure IS NOT NULL AS alerts,
               CASE WHEN (j).run_as IS NOT NULL OR ((j).job_name IS NOT NULL AND NOT (j).by_admin)
                    THEN pgrelay._launch_refusal((j).owner, (j).by_admin, (j).run_as, c.name,
                                                 CASE WHEN (j).resolution IS NOT NULL THEN (j).job_name END)
               END AS refusal,
               c.name AS channel, c.action_type, c.action, (j).payload,
               coalesce((j).detached, false) AS detached,
               date_part('epoch', coalesce(
                   (j).timeout, CASE WHEN (j).detached IS NOT TRUE THEN coalesce(c.timeout, '300 seconds') END
               )) AS timeout_seconds,
               (j).run_as, coalesce((j).login, false) AS login, (j).database, (j).settings::text,
               CASE WHEN c.action_type = 'notify' THEN concat_ws(
                   '.', (j).id, pgrelay._to_micros((j).created_at),
                   pgrelay._to_micros(coalesce((q).scheduled_for, (q).run_at))
               ) ELSE '' END AS message_key
        FROM due JOIN pgrelay.channel AS c ON c.name = $2
        ORDER BY (q).run_at, (q).id
    """


_LOCKING_TYPES = ("smallint", "text", "bigint", "integer", "text[]")
_LOCK_FRONT = Statement(_locking(f"q.track = $6 AND {_WAITING}"), *_LOCKING_TYPES, "pgrelay.track")
# The test for waiting is spelled so that the planner cannot prefer a partial index to the primary key.
_LOCK_BY_ID = Statement(
    _locking("""q.id = ANY ($6) AND num_nonnulls(q.resolved_at, q.run_id, nullif(q.paused, false)) = 0
                AND (coalesce(q.detached, j.detached, false) = ANY ($7))"""),
    *_LOCKING_TYPES,
    "bigint[]",
    "boolean[]",
)

_OLDEST_OF_KEY = f"""
    SELECT q.id, q.key_hash, q.channel, q.run_at FROM pgrelay.queue AS q
    WHERE q.node_id = $1 AND q.key_hash = k.key_hash AND {_WAITING}
    ORDER BY q.run_at, q.id LIMIT 1"""
# The channel is tested last, so that the planner cannot take queue_key and read past other channels' keys.
_NEXT_KEY = f"""
    SELECT following.key_hash FROM (
        SELECT q.channel, q.node_id, q.key_hash FROM pgrelay.queue AS q
        WHERE (q.channel, q.node_id, q.key_hash) {{}} ($2, $1, {{}}) AND q.key_hash IS NOT NULL AND {_WAITING}
        ORDER BY q.channel, q.node_id, q.key_hash LIMIT 1) AS following
    WHERE following.channel = $2 AND following.node_id = $1"""
_HEAD_IS_FREE = """
    head.channel = $2 AND head.run_at <= pgrelay._from_micros($3)
    AND (SELECT true FROM pgrelay.lease AS l WHERE l.key_hash = head.key_hash AND l.node_id = $1) IS NULL"""

_HEADS_AT_FRONT = Statement(
    f"""
    WITH front AS MATERIALIZED (
        SELECT q.key_hash FROM pgrelay.queue AS q
        WHERE q.node_id = $1 AND q.channel = $2 AND q.track = 'keyed' AND q.run_at <= pgrelay._from_micros($3)
          AND {_WAITING}
        ORDER BY q.run_at, q.id LIMIT {_KEY_WINDOW})
    SELECT (SELECT count(*) FROM front) AS rows_read, ARRAY(
        SELECT head.id FROM (SELECT DISTINCT key_hash FROM front) AS k
        CROSS JOIN LATERAL ({_OLDEST_OF_KEY}) AS head
        WHERE {_HEAD_IS_FREE}) AS ids
    """,
    *_LOCKING_TYPES[:3],
)

# Hops through the channel's keys between $4 and $5, and stops as soon as it has enough.
_HEADS_BY_KEY = Statement(
    f"""
    WITH RECURSIVE k AS (
        ({_NEXT_KEY.format(">=", "$4")})
        UNION ALL
        SELECT n.* FROM k CROSS JOIN LATERAL ({_NEXT_KEY.format(">", "k.key_hash")}) AS n
        WHERE k.key_hash < $5)
    SELECT head.id FROM k CROSS JOIN LATERAL ({_OLDEST_OF_KEY}) AS head
    WHERE {_HEAD_IS_FREE} LIMIT {_KEY_WINDOW}
    """,
    *_LOCKING_TYPES[:3],
    "bigint",
    "bigint",
)

_LARGEST_CROWD = Statement(
    f"""
    SELECT count(*) FROM pgrelay.channel AS c CROSS JOIN LATERAL (
        SELECT q.run_at, q.login, q.database, q.settings FROM pgrelay.queue AS q
        WHERE q.node_id = $1 AND q.channel = c.name AND q.track = 'inline'
          AND q.run_at <= pgrelay._from_micros($3) AND {_WAITING}
        ORDER BY q.run_at LIMIT {_CROWD_WINDOW}) AS soon
    WHERE c.name = ANY ($2) AND c.action_type <> 'notify' AND c.max_concurrency IS NULL
      AND soon.login IS NOT TRUE AND soon.database IS NULL AND soon.settings IS NULL
    GROUP BY soon.run_at ORDER BY 1 DESC LIMIT 1
    """,
    *("smallint", "text[]", "bigint"),
)

_LOCK_CHANNEL = Statement(
    "SELECT max_concurrency FROM pgrelay.channel WHERE name = $1 FOR NO KEY UPDATE SKIP LOCKED", "text"
)
_LEASES_OF_CHANNEL = Statement(
    "SELECT count(*) FROM pgrelay.lease WHERE channel = $2 AND node_id = $1", "smallint", "text"
)


def survey(floors: Row) -> Survey:
    """The database's time, and the head of every line whose channel is not paused."""
    rows = _SURVEY(as_json(floors))
    lines = [Line(*(row[field] for field in Line._fields)) for row in rows if row["channel"] is not None]
    return Survey(rows[0]["now_us"], rows[0]["node_id"], lines)


def largest_crowd(seen: Survey, until_us: int) -> int:
    """The most inline jobs that use the pool and share a due time, up to `until_us`."""
    channels = [line.channel for line in seen.lines if line.track == "inline" and line.head_us <= until_us]
    rows = _LARGEST_CROWD(seen.node_id, channels, until_us) if channels else []
    return rows[0]["count"] if rows else 0


def channel_vacancies(seen: Survey, line: Line) -> int | None:
    """How many more runs a limited channel may start; None if another claim is deciding that.

    The lock is held to commit, and the count that follows it has a fresh snapshot, so claims take turns.
    """
    for channel in _LOCK_CHANNEL(line.channel):
        limit: int = channel["max_concurrency"] or 0
        running: int = _LEASES_OF_CHANNEL(seen.node_id, line.channel)[0]["count"]
        return limit - running
    return None


def lock_front(seen: Survey, line: Line, limit: int, without_roles: list[str]) -> list[Candidate]:
    rows = _LOCK_FRONT(seen.node_id, line.channel, seen.now_us, limit, without_roles, line.track)
    return [Candidate(**row) for row in rows]


def lock_key_heads(
    seen: Survey, line: Line, limit: int, without_roles: list[str], detached: list[bool]
) -> list[Candidate]:
    """Locks rows that are the oldest of a key with nothing running, in the lanes that `detached` lists."""
    where = (seen.node_id, line.channel, seen.now_us)

    def lock(ids: list[int]) -> list[Candidate]:
        return [Candidate(**row) for row in _LOCK_BY_ID(*where, limit, without_roles, ids, detached)]

    front = _HEADS_AT_FRONT(*where)[0]
    ids: list[int] = front["ids"]
    found = lock(ids) if ids else []
    if len(found) < limit and front["rows_read"] == _KEY_WINDOW:
        # Starting somewhere new each time gives every key its turn.
        start = seen.now_us * 0x9E3779B97F4A7C15 % 2**64 - 2**63
        others = _HEADS_BY_KEY(*where, start, 2**63 - 1)
        if len(others) < _KEY_WINDOW:
            others += _HEADS_BY_KEY(*where, -(2**63), start)
        found = lock(ids + [row["id"] for row in others])
    return found
