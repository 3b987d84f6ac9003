"""Reading lines without locking them: their heads, their channels, and the bursts ahead in them."""

import time
from collections.abc import Sequence

from pg_relay_server.dispatch.policy.lines import HORIZON_SECONDS
from pg_relay_server.dispatch.policy.rows import SECOND_US, Channel, Claimer
from pg_relay_server.dispatch.protocol import (
    Burst,
    Head,
    Line,
    Position,
    SessionKind,
    Sweep,
    Swept,
    Target,
    Want,
)
from pg_relay_server.dispatch.store.statement import Statement
from pg_relay_server.dispatch.wire import read

# A line takes about 10 µs to find and describe, so a step adds 1 ms to its poll.
LINES_IN_A_STEP = 100
# A step that takes this much more CPU than its lines do has walked over dead rows.
_DEAD_ROWS_US, _LINE_US = 5000, 30
# How many rows of a line are read to foresee a burst.
_BURST_WINDOW = 1000

# Whether a claimer with the abilities $1, or as a last resort those and $2, can run the rows of channel c.
_CAN_RUN = """CASE
    WHEN pgrelay._channel_needs(c) <@ $1 THEN true
    WHEN pgrelay._channel_needs(c) <@ ($1 || $2) THEN NOT pgrelay._is_served($2) ELSE false END"""

# The $5 lines after $4, of the channels $3 or else of all. Only those that are due before $6 are described.
_SWEEP = Statement(
    f"""
    WITH head AS MATERIALIZED (
        SELECT h.line, h.run_at
        FROM (SELECT DISTINCT greatest($4, pgrelay._before_lines_of(coalesce(named, ''))) AS after,
                     coalesce(named, (SELECT max(name) FROM pgrelay.channel)) AS last
              FROM unnest(coalesce($3, ARRAY[NULL])) AS named ORDER BY 1) AS span,
             pgrelay._line_heads(span.after, span.last) AS h
        LIMIT $5)
    SELECT (head.line).*, pgrelay._to_micros(head.run_at) AS run_at_us, c.*
    FROM head LEFT JOIN LATERAL (
        SELECT c.action_type, pgrelay._has_batches(c, head.line) AS is_batch,
               pgrelay._needs_guards(c, (head.line).track) AS needs_guards,
               coalesce((c.options -> 'priority')::integer, 0) AS priority
        FROM pgrelay.channel AS c
        WHERE head.run_at < pgrelay._from_micros($6) AND c.name = (head.line).channel
          AND pgrelay._is_open(c, (head.line).track, (SELECT pgrelay._all_paused())) AND {_CAN_RUN}
        LIMIT 1) AS c ON true
    """,
    *("text[]", "text[]", "text[]", "pgrelay._line", "integer", "bigint"),
)

# The channel of line $3 at the time $5, if its action type is still $4.
_OPEN_CHANNEL = Statement(
    f"""
    WITH open AS MATERIALIZED (
        SELECT c FROM pgrelay.channel AS c
        WHERE c.name = ($3).channel AND c.action_type = $4
          AND pgrelay._is_open(c, ($3).track, pgrelay._all_paused()) AND {_CAN_RUN})
    SELECT (c).action, date_part('epoch', pgrelay._timeout_of(c)) AS timeout_seconds,
           (c).options ? 'rate_limit' IS TRUE AS has_rate_limit, room.runs AS room, room.held_by,
           pgrelay._to_micros(room.rises_at) AS rises_us
    FROM open, pgrelay._take_room(c, pgrelay._from_micros($5)) AS room
    """,
    *("text[]", "text[]", "pgrelay._line", "text", "bigint"),
)

note_batch_starts = Statement("SELECT pgrelay._note_batch_starts($1, $2)", "text", "integer")
note_starts = Statement(
    "SELECT pgrelay._note_starts($1, $2, pgrelay._from_micros($3))", "text", "integer", "bigint"
)

# For line $1: the position of its first row from the cursor ($2, $3) on, and of its first after the time $4.
_FIRST = """(SELECT ARRAY[pgrelay._to_micros(q.run_at), q.id] FROM pgrelay.queue AS q
             WHERE pgrelay._waits_in(q, $1) AND {} ORDER BY q.run_at, q.id LIMIT 1)"""
_HEAD_AND_NEXT = Statement(
    f"""SELECT {_FIRST.format("(q.run_at, q.id) >= (pgrelay._cursor_at($2), $3)")} AS head,
               {_FIRST.format("q.run_at > pgrelay._from_micros($4)")} AS next""",
    *("pgrelay._line", "bigint", "bigint", "bigint"),
)

# The fields of a Burst, for the lines $1 up to the time $2.
_BURSTS = Statement(
    f"""
    SELECT pgrelay._to_micros(soon.run_at) AS due_us, soon.lane, soon.role, soon.database, soon.role_defaults,
           soon.server, count(*) AS jobs,
           (SELECT ARRAY[dsn, registered_by] FROM pgrelay._server WHERE name = soon.server) AS target
    FROM unnest($1) AS line CROSS JOIN LATERAL (
        SELECT q.run_at, CASE WHEN line.detached THEN 'detached' ELSE 'inline' END AS lane,
               CASE WHEN q.login AND q.options ? 'server' IS NOT TRUE THEN q.run_as END AS role, q.database,
               q.options ? 'role_defaults' IS TRUE AS role_defaults, q.options ->> 'server' AS server
        FROM pgrelay.queue AS q WHERE pgrelay._waits_in(q, line) AND q.run_at <= pgrelay._from_micros($2)
        ORDER BY q.run_at, q.id LIMIT {_BURST_WINDOW}) AS soon
    WHERE (SELECT max_concurrency FROM pgrelay.channel WHERE name = line.channel) IS NULL
    GROUP BY soon.run_at, soon.lane, soon.role, soon.database, soon.role_defaults, soon.server
    """,
    *("pgrelay._line[]", "bigint"),
)

sleep_until = Statement("SELECT pg_sleep_until(pgrelay._from_micros($1))", "bigint")


def sweep(claimer: Claimer, asked: Sweep, at_us: int) -> Swept:
    """One step. A claimer that names its channels is shown no other."""
    channels = claimer.channels if asked.channels is None else asked.channels
    if channels is not None:
        channels = [name for name in channels if claimer.channels is None or name in claimer.channels]
    began_ns = time.process_time_ns()
    records = _SWEEP(
        *(list(claimer.abilities), list(claimer.last_resorts), channels, asked.after),
        *(LINES_IN_A_STEP, at_us + HORIZON_SECONDS * SECOND_US),
    )
    cost_us = (time.process_time_ns() - began_ns) // 1000
    return Swept(
        [read(Head, record, line=read(Line, record)) for record in records if record["action_type"]],
        read(Line, records[-1]) if len(records) == LINES_IN_A_STEP else None,
        cost_us,
        met_dead_rows=cost_us > _DEAD_ROWS_US + _LINE_US * len(records),
    )


def open_channel(claimer: Claimer, want: Want, at_us: int) -> Channel | None:
    """None if the claimer may not take from the line. Otherwise the room holds until the claim commits."""
    abilities = list(claimer.abilities), list(claimer.last_resorts)
    found = _OPEN_CHANNEL(*abilities, want.line, want.action_type, at_us)
    return Channel(**found[0]) if found else None


def head_and_next(want: Want, at_us: int) -> tuple[Position | None, int | None]:
    """The line's first row, and the run_at of its first that is not yet due.

    Events that were sent together share a run_at, so only the id takes a cursor past their dead rows.
    """
    found = _HEAD_AND_NEXT(want.line, *want.cursor, at_us)[0]
    return found["head"] and tuple(found["head"]), found["next"] and found["next"][0]


def bursts(lines: Sequence[Line], until_us: int) -> list[Burst]:
    """The jobs of these lines that will be due by `until_us`, and could use a session opened before then."""
    records = _BURSTS(list(lines), until_us) if lines else []
    return [
        read(
            Burst,
            record,
            kind=read(SessionKind, record),
            target=record["target"] and Target(*record["target"]),
        )
        for record in records
    ]
