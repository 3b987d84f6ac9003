"""Reading what may hold a row, and writing holds."""

import json
from collections import defaultdict

from pg_relay_server.dispatch.policy.rows import QueueRow
from pg_relay_server.dispatch.protocol import write
from pg_relay_server.dispatch.store.queue import ROW_COLUMNS, is_locked_row, read_row, row_with_id
from pg_relay_server.dispatch.store.statement import Statement, as_json
from pg_relay_server.holds.plan import Freeze
from pg_relay_server.holds.policy import Hold, Wait

# The freezes of the jobs $1 that were in force at some time from $2 to $3.
_FREEZES = Statement(
    """
    SELECT job, pgrelay._to_micros(f.from_at) AS from_us, pgrelay._to_micros(f.to_at) AS to_us, f.name,
           f.version::text
    FROM pgrelay._freeze AS f, unnest($1) AS job
    WHERE f.to_at > pgrelay._from_micros($2) AND f.from_at <= pgrelay._from_micros($3)
      AND job LIKE f.jobs_like
    """,
    *("text[]", "bigint", "bigint"),
)

# The workflow of the run whose row is $1, if $2 or its options say that its steps may have to wait.
_WORKFLOW = Statement(
    f"""
    SELECT {ROW_COLUMNS} FROM pgrelay.queue AS q JOIN {row_with_id("j", "q.id")}
    JOIN pgrelay.channel AS c ON c.name = q.channel
    WHERE q.id = (SELECT workflow_id FROM pgrelay.queue WHERE id = $1) AND ($2 OR q.options ? 'window')
    """,
    *("bigint", "boolean"),
)
_MANUAL_RUNS = Statement(
    "SELECT id FROM pgrelay.queue WHERE id = ANY ($1) AND options ->> 'cause' = 'manual'", "bigint[]"
)

_HOLD = Statement(
    f"""
    UPDATE pgrelay.queue AS q
    SET held_from = pgrelay._due_at(q), run_at = h.until, held_until = h.until, hold = h.hold
    FROM (SELECT id, hold, pgrelay._or_never(pgrelay._from_micros(until_us)) AS until
          FROM json_to_recordset($1) AS r (id bigint, until_us bigint, hold jsonb)) AS h
    WHERE {is_locked_row("h.id")}
    """,
    "json",
)
_RELEASE = Statement("SELECT pgrelay._release($1)", "bigint[]")
_FORGET = Statement("UPDATE pgrelay.queue SET hold = NULL WHERE id = ANY ($1)", "bigint[]")


def freezes(job_names: set[str], since_us: int, now_us: int) -> dict[str, list[Freeze]]:
    found = defaultdict(list)
    for record in _FREEZES(list(job_names), since_us, now_us):
        found[record.pop("job")].append(Freeze(**record))
    return found


def workflow_of(run_row: int, *, always: bool) -> QueueRow | None:
    return next(map(read_row, _WORKFLOW(run_row, always)), None)


def manual_runs(run_rows: set[int]) -> set[int]:
    return set(_MANUAL_RUNS.column(list(run_rows)))


def read_hold(stored: str | None) -> Hold:
    return Hold(**json.loads(stored)) if stored else Hold()


def save(held: dict[int, Wait], released: list[int], forgotten: list[int]) -> None:
    if held:
        rows = [
            {"id": row_id, "until_us": each.until_us, "hold": write(each.hold)}
            for row_id, each in held.items()
        ]
        _HOLD(as_json(rows))
    if released:
        _RELEASE(released)
    if forgotten:
        _FORGET(forgotten)
