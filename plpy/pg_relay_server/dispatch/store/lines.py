"""Finding the lines that have rows waiting."""

from collections.abc import Mapping

from pg_relay_server.dispatch.policy.rows import Claimer, Line, LineKey
from pg_relay_server.dispatch.policy.search import TRACKS
from pg_relay_server.dispatch.policy.workers import Burst
from pg_relay_server.dispatch.protocol import DETACHED, INLINE, SQL_ACTION_TYPES, SessionKind, read
from pg_relay_server.dispatch.store.queue import ALL_LEASED_HERE, WAITING
from pg_relay_server.dispatch.store.statement import Statement

# How many rows of a line are read to foresee a burst.
_BURST_WINDOW = 1000

_NOW = Statement("SELECT pgrelay._to_micros(clock_timestamp())")
_SLEEP = Statement("SELECT pg_sleep_until(pgrelay._from_micros($1))", "bigint")


def _describing(heads: str, *types: str) -> Statement:
    """The fields of a Line for each row of `head`, at the time $1, and whether abilities $2 suffice."""
    sql = f"""
        WITH {heads}
        SELECT head.channel, head.track, pgrelay._to_micros(head.run_at) AS head_us,
               c.action_type, c.batched, c.max_concurrency, c.has_rate_limit, c.is_open,
               pgrelay._to_micros(CASE WHEN head.run_at > pgrelay._from_micros($1) THEN head.run_at ELSE (
                   SELECT q.run_at FROM pgrelay.queue AS q
                   WHERE q.node_id = pgrelay._this_node() AND q.channel = head.channel
                     AND q.track = head.track AND q.run_at > pgrelay._from_micros($1) AND {WAITING}
                   ORDER BY q.run_at LIMIT 1) END) AS next_us
        FROM head LEFT JOIN LATERAL (
            SELECT c.action_type, c.batched, c.max_concurrency,
                   c.options ? 'rate_limit' IS TRUE OR (c.action_type = 'webhook' AND EXISTS (
                       SELECT FROM pgrelay._hold_on(c.name, pgrelay._from_micros($1)))) AS has_rate_limit,
                   NOT c.paused AND pgrelay._may_launch(c.node_restricted)
                   AND ((SELECT NOT pgrelay._all_paused()) OR pgrelay._carries_alerts(c.name, head.track))
                   AND pgrelay._channel_needs(c) <@ $2 AS is_open
            FROM pgrelay.channel AS c WHERE c.name = head.channel LIMIT 1) AS c ON true
        ORDER BY head.channel, head.track
    """
    return Statement(sql, "bigint", "text[]", *types)


# The heads of the $5 lines after the line ($3, $4).
_SWEEP = _describing(
    "head AS MATERIALIZED (SELECT * FROM pgrelay._line_heads($3, $4) LIMIT $5)",
    *("text", "pgrelay.track", "integer"),
)

# The heads of the lines ($3, $4), each from its run_at in $5.
_PROBE = _describing(
    f"""head AS MATERIALIZED (
        SELECT n.* FROM unnest($3, $4, $5) AS p (channel, track, from_us) CROSS JOIN LATERAL (
            SELECT q.channel, q.track, q.run_at FROM pgrelay.queue AS q
            WHERE q.node_id = pgrelay._this_node() AND q.channel = p.channel AND q.track = p.track
              AND q.run_at >= coalesce(pgrelay._from_micros(p.from_us), '-infinity') AND {WAITING}
            ORDER BY q.run_at LIMIT 1) AS n)""",
    *("text[]", "pgrelay.track[]", "bigint[]"),
)

# The fields of a Burst, for the lines ($1, $2) up to the time $3.
_BURSTS = Statement(
    f"""
    SELECT pgrelay._to_micros(soon.run_at) AS due_us, line.track AS lane, soon.role, soon.database,
           soon.role_defaults, count(*) AS jobs
    FROM unnest($1, $2) AS line (channel, track) CROSS JOIN LATERAL (
        SELECT q.run_at, CASE WHEN q.login THEN q.run_as END AS role, q.database, q.settings,
               coalesce((q.options -> 'role_defaults')::boolean, false) AS role_defaults
        FROM pgrelay.queue AS q
        WHERE q.node_id = pgrelay._this_node() AND q.channel = line.channel AND q.track = line.track
          AND q.run_at <= pgrelay._from_micros($3) AND {WAITING}
        ORDER BY q.run_at LIMIT {_BURST_WINDOW}) AS soon
    WHERE soon.settings IS NULL
    GROUP BY soon.run_at, line.track, soon.role, soon.database, soon.role_defaults
    """,
    *("text[]", "pgrelay.track[]", "bigint"),
)

_LOCK_CHANNEL = Statement(
    "SELECT max_concurrency FROM pgrelay.channel WHERE name = $1 FOR NO KEY UPDATE SKIP LOCKED", "text"
)
# Runs that are queued on one worker are one run in progress.
_COUNT_RUNNING = Statement(
    f"""SELECT count(DISTINCT coalesce(worker_pid, -run_id))
        FROM pgrelay.lease AS l WHERE channel = $1 AND {ALL_LEASED_HERE}""",
    "text",
)


def now_us() -> int:
    return int(_NOW.value())


def sleep_until(at_us: int) -> None:
    _SLEEP(at_us)


def sweep(
    claimer: Claimer, now_us: int, after: LineKey, limit: int | None
) -> tuple[list[Line], LineKey | None]:
    """Those of the next `limit` lines that the claimer may launch from; and the last, if more may follow."""
    if claimer.channels is not None:
        every_line = dict.fromkeys((channel, track) for channel in claimer.channels for track in TRACKS)
        return probe(claimer, now_us, every_line), None
    records = _SWEEP(now_us, list(claimer.abilities), *after, limit)
    last = (records[-1]["channel"], records[-1]["track"]) if len(records) == limit else None
    return [read(Line, record) for record in records if record["is_open"]], last


def probe(claimer: Claimer, now_us: int, from_us: Mapping[LineKey, int | None]) -> list[Line]:
    """Those of these lines that have rows waiting, and that the claimer may launch from."""
    keys = [key for key in from_us if claimer.channels is None or key[0] in claimer.channels]
    columns = [key[0] for key in keys], [key[1] for key in keys], [from_us[key] for key in keys]
    records = _PROBE(now_us, list(claimer.abilities), *columns)
    return [read(Line, record) for record in records if record["is_open"]]


def bursts(lines: list[Line], until_us: int) -> list[Burst]:
    """The jobs of these lines that will be due by `until_us`, and could use a worker opened before then."""
    soon = [
        line
        for line in lines
        if line.head_us <= until_us and line.track in (INLINE, DETACHED)
        if line.action_type in SQL_ACTION_TYPES and line.max_concurrency is None
    ]
    columns = [line.channel for line in soon], [line.track for line in soon]
    records = _BURSTS(*columns, until_us) if soon else []
    return [read(Burst, record, kind=read(SessionKind, record)) for record in records]


def vacancies(line: Line) -> int | None:
    """How many more runs a limited channel may start; None if another claim is deciding that.

    The lock is held to commit, and the count that follows it has a fresh snapshot, so claims take turns.
    """
    for limit in _LOCK_CHANNEL.column(line.channel):
        return int((limit or 0) - _COUNT_RUNNING.value(line.channel))
    return None
