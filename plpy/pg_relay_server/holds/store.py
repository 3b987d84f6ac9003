"""Reading what may hold a row, and writing holds."""

import json
from collections import defaultdict
from typing import NamedTuple

from pg_relay_server.dispatch.policy.rows import Period, QueueRow
from pg_relay_server.dispatch.store.queue import ROW_COLUMNS, is_locked_row, read_row, row_with_id
from pg_relay_server.dispatch.store.statement import Statement, as_json
from pg_relay_server.dispatch.wire import write
from pg_relay_server.holds.plan import Freeze
from pg_relay_server.holds.policy import Hold, Transaction, Unmet, Wait

# The freezes of the jobs $1 that were in force at some time from $2 to $3.
_FREEZES = Statement(
    """
    SELECT job, pgrelay._to_micros(f.from_at) AS from_us, pgrelay._to_micros(f.to_at) AS to_us, f.name,
           f.version::text
    FROM unnest($1) AS job,
         pgrelay._freezes_in_force(job, pgrelay._from_micros($2), pgrelay._from_micros($3)) AS f
    """,
    *("text[]", "bigint", "bigint"),
)

# The workflow of the runs whose rows are $1, if $2 or if their steps may have to wait.
_WORKFLOW = Statement(
    f"""
    WITH run AS MATERIALIZED (SELECT r FROM pgrelay.queue AS r WHERE r.id = ANY ($1))
    SELECT {ROW_COLUMNS},
           ARRAY(SELECT (r).id FROM run WHERE (r).options ->> 'cause' = 'manual') AS manual_runs,
           CASE WHEN EXISTS (SELECT FROM run WHERE pgrelay._is_manual_with_period(r))
                THEN (SELECT * FROM pgrelay._settles_in(j)) END AS settles_in
    FROM pgrelay.queue AS q JOIN {row_with_id("j", "q.id")} JOIN pgrelay.channel AS c ON c.name = q.channel
    WHERE q.id = (SELECT (r).workflow_id FROM run LIMIT 1) AND (SELECT $2 OR pgrelay._may_hold_tasks($1))
    """,
    *("bigint[]", "boolean"),
)

_UNMET = Statement(
    """SELECT * FROM pgrelay._unmet_requirement(
           $1, tstzrange(pgrelay._from_micros($2), pgrelay._from_micros($3)))""",
    *("text[]", "bigint", "bigint"),
)
_OPEN = Statement(
    """SELECT pgrelay._to_micros(at) AS at_us, is_prepared, has_written, job_name, who, hint
       FROM pgrelay._open_transactions($1, pgrelay._from_micros($2))""",
    *("text[]", "bigint"),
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
_CLEAR = Statement("UPDATE pgrelay.queue SET hold = NULL WHERE id = ANY ($1)", "bigint[]")


class Workflow(NamedTuple):
    job: QueueRow
    manual_runs: set[int]
    """The ids of their queue rows."""
    settles_in: list[str] | None


def freezes(job_names: set[str], since_us: int, now_us: int) -> dict[str, list[Freeze]]:
    found = defaultdict(list)
    for record in _FREEZES(list(job_names), since_us, now_us):
        found[record.pop("job")].append(Freeze(**record))
    return found


def workflow_of(run_rows: list[int], *, always: bool) -> Workflow | None:
    """Without `always`, None unless a window or an unready period may hold the steps of these runs."""
    for record in _WORKFLOW(list(set(run_rows)), always):
        return Workflow(read_row(record), set(record["manual_runs"]), record["settles_in"])
    return None


def unmet_requirement(names: list[str], period: Period) -> Unmet | None:
    return next((Unmet(**record) for record in _UNMET(names, period.from_us, period.to_us)), None)


def open_transactions(now_us: int, databases: tuple[str, ...]) -> list[Transaction]:
    return [Transaction(**record) for record in _OPEN(list(databases), now_us)]


def read_hold(stored: str | None) -> Hold:
    return Hold(**json.loads(stored)) if stored else Hold()


def save(held: dict[int, Wait], released: list[int], cleared: list[int]) -> None:
    """A released row keeps a record of its wait, which excuses its lateness. A cleared row loses that."""
    if held:
        rows = [
            {"id": row_id, "until_us": each.until_us, "hold": write(each.hold)}
            for row_id, each in held.items()
        ]
        _HOLD(as_json(rows))
    if released:
        _RELEASE(released)
    if cleared:
        _CLEAR(cleared)
