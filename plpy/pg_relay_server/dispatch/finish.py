"""Ending leases whose outcome is known."""

import json

from pg_relay_server.dispatch.changes import Changes, Result
from pg_relay_server.dispatch.settle import Outcome, Run, settle
from pg_relay_server.dispatch.statement import Statement, as_json

_RUNS = """
    pgrelay.lease AS l
    JOIN pgrelay.queue AS q ON q.id = l.queue_id
    JOIN pgrelay.queue AS j ON j.id = coalesce(q.job_id, q.id)
    WHERE l.run_id = ANY ($1) AND ($2 IS NULL OR l.processor_id = $2)
      AND (NOT pgrelay._in_cluster() OR (q.run_id = l.run_id AND j.node_id = l.node_id))"""

_LOCK_RUNS = Statement(
    f"""
    WITH ended AS MATERIALIZED (SELECT l, q, j FROM {_RUNS} FOR UPDATE OF j, q, l SKIP LOCKED)
    SELECT (l).run_id, (q).id, (j).id AS history_id, (l).job_name, (l).channel, (j).owner, (l).cause,
           (l).attempt, (q).interruptions, pgrelay._to_micros((l).due_at) AS due_us,
           pgrelay._to_micros((l).scheduled_for) AS scheduled_us,
           pgrelay._to_micros((l).launched_at) AS started_us,
           pgrelay._to_micros(clock_timestamp()) AS finished_us, (l).skipped_slots, (l).worker_pid AS pid,
           coalesce((j).max_retries, c.max_retries) AS max_retries,
           (extract(epoch FROM c.retry_delay) * 1000000)::bigint AS retry_delay_us,
           pgrelay._to_micros((q).run_at) AS run_at_us, (q).spec,
           coalesce((q).timezone, current_setting('TimeZone')) AS zone,
           (q).resolution IS NOT NULL AS withdrawn,
           (q).spec_version IS DISTINCT FROM (l).spec_version AS rescheduled, (j).paused AS job_paused,
           (j).on_failure IS NOT NULL AS alerts, (j).log_mode IS DISTINCT FROM 'errors' AS logs_ok,
           CASE WHEN (l).ending = 'stop' THEN (l).ending_detail END AS stopped
    FROM ended JOIN pgrelay.channel AS c ON c.name = (j).channel
    """,
    "bigint[]",
    "uuid",
)

_STILL_LEASED = Statement(
    "SELECT run_id FROM pgrelay.lease WHERE run_id = ANY ($1) AND ($2 IS NULL OR processor_id = $2)",
    "bigint[]",
    "uuid",
)

# With no backend left on it, any claim settles the lease as soon as its rows are free.
_KEEP_OUTCOME = Statement(
    f"""
    UPDATE pgrelay.lease SET
        outcome = coalesce(outcome, json_build_object(
            'result', $3, 'final', $4, 'finished_us', pgrelay._to_micros(clock_timestamp()), 'pid', worker_pid
        )::text),
        claimer_pid = NULL, claimer_started_at = NULL, worker_pid = NULL, worker_started_at = NULL
    WHERE run_id = ANY (ARRAY(SELECT l.run_id FROM {_RUNS} FOR UPDATE OF l SKIP LOCKED))
    RETURNING run_id
    """,
    *("bigint[]", "uuid", "json", "boolean"),
)


def keep(run_id: int, outcome: Outcome, processor_id: str | None = None) -> bool:
    """Leaves a result on its lease, for a run whose rows are locked. False if it must be reported again.

    An uncommitted pause_job() can hold them for longer than the run's timeout, or its Processor, lasts.
    """
    result = as_json(outcome.result.fields())
    return outcome.started and bool(_KEEP_OUTCOME([run_id], processor_id, result, outcome.final))


def kept_outcome(text: str) -> Outcome:
    kept = json.loads(text)
    return Outcome(Result(**kept.pop("result")), kept.pop("final"), as_it_ended=kept)


def finish(outcomes: dict[int, Outcome], processor_id: str | None = None) -> list[int]:
    """Settles each run whose lease still exists, and is the given Processor's.

    Returns the runs that must be reported again because another transaction has their rows locked.
    """
    if not outcomes:
        return []
    changes = Changes()
    for row in _LOCK_RUNS(list(outcomes), processor_id):
        stopped = row.pop("stopped")
        outcome = outcomes[row["run_id"]]
        run = Run(**row | (outcome.as_it_ended or {}))
        if stopped and not outcome.started:
            outcome = Outcome(Result("cancelled", stopped))
        settle(run, outcome, changes)
        changes.ended_leases.append(run.run_id)
    changes.write()
    if len(changes.ended_leases) == len(outcomes):
        return []
    return [row["run_id"] for row in _STILL_LEASED(list(outcomes), processor_id)]
