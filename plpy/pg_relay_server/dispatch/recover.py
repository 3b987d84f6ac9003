"""Leases that will not be finished: ending their workers, and settling them once both backends are gone."""

from typing import NamedTuple

from pg_relay_server.dispatch.changes import Result
from pg_relay_server.dispatch.finish import finish, kept_outcome
from pg_relay_server.dispatch.settle import Outcome, timed_out
from pg_relay_server.dispatch.statement import Row, Statement

# How long SQL may go on after its Processor's control connection has gone. A Processor that is merely
# reconnecting takes its leases back well within this; a frozen one does not. The lease itself has no timer.
ORPHAN_SECONDS = 10

_CLEAR_SNAPSHOT = Statement("SELECT pg_stat_clear_snapshot()")

_LOCK_SUSPECTS = Statement(
    """
    SELECT run_id FROM pgrelay.lease
    WHERE node_id = pgrelay._this_node() AND NOT (pgrelay._in_cluster() AND pgrelay._awaits_verdict(lease))
      AND (ending IS NOT NULL OR deadline_at <= clock_timestamp()
           OR NOT pgrelay._alive(claimer_pid, claimer_started_at))
    FOR UPDATE SKIP LOCKED
    """
)

_EXAMINE = Statement(
    f"""
    SELECT run_id, ending, ending_detail, outcome,
           pgrelay._alive(claimer_pid, claimer_started_at) AS claimer_alive,
           pgrelay._alive(worker_pid, worker_started_at) AS worker_alive,
           deadline_at <= clock_timestamp() AS overdue,
           date_part('epoch', deadline_at - launched_at) AS timeout_seconds,
           orphaned_at < clock_timestamp() - interval '{ORPHAN_SECONDS} seconds' AS orphaned_too_long,
           EXISTS (SELECT FROM pgrelay.queue WHERE id = queue_id) AS row_exists
    FROM pgrelay.lease WHERE run_id = ANY ($1)
    """,
    "bigint[]",
)

_MARK_ORPHANED = Statement(
    "UPDATE pgrelay.lease SET orphaned_at = clock_timestamp() WHERE run_id = $1 AND orphaned_at IS NULL",
    "bigint",
)
_MARK_ENDING = Statement(
    "UPDATE pgrelay.lease SET ending = $2, ending_detail = $3 WHERE run_id = $1", "bigint", "text", "text"
)
_END_WORKER = Statement("SELECT pgrelay._end_worker($1)", "bigint")
_DROP_LEASE = Statement("DELETE FROM pgrelay.lease WHERE run_id = $1", "bigint")

_OWN_LEASES = "SELECT run_id FROM pgrelay.lease WHERE run_id = ANY ($1) AND processor_id = $2"

# An intent that is already recorded, such as a stop, is the real reason that the worker was lost.
_ABANDON = Statement(
    f"""
    UPDATE pgrelay.lease
    SET claimer_pid = NULL, claimer_started_at = NULL, ending = coalesce(ending, $3),
        ending_detail = CASE WHEN ending IS NULL THEN $4 ELSE ending_detail END
    WHERE run_id = ANY (ARRAY({_OWN_LEASES} FOR UPDATE SKIP LOCKED))
    RETURNING ending
    """,
    *("bigint[]", "uuid", "text", "text"),
)
_STILL_OWN = Statement(_OWN_LEASES, "bigint[]", "uuid")

_TAKE_BACK = Statement(
    f"""
    UPDATE pgrelay.lease
    SET claimer_pid = pg_backend_pid(), claimer_started_at = pgrelay._from_micros($3), orphaned_at = NULL
    WHERE run_id = ANY (ARRAY(
        {_OWN_LEASES} AND (claimer_pid, claimer_started_at) <> (pg_backend_pid(), pgrelay._from_micros($3))
        FOR UPDATE SKIP LOCKED))
    """,
    *("bigint[]", "uuid", "bigint"),
)
# recover() cannot time out a lease that is locked, perhaps by the run itself; hanging up ends that run.
_WORTH_WAITING_FOR = Statement(
    f"""
    {_OWN_LEASES} AND ending IS NULL AND (worker_pid IS NULL OR pgrelay._alive(worker_pid, worker_started_at))
      AND (deadline_at IS NULL OR deadline_at > clock_timestamp() - interval '1 second')
    """,
    "bigint[]",
    "uuid",
)


class Recovery(NamedTuple):
    dying: int = 0
    """Workers that have been told to end and still exist."""
    orphaned: int = 0
    """Leases that are waiting for their worker to end, or for a lock on their rows."""


def recover() -> Recovery:
    _CLEAR_SNAPSHOT()
    suspects = [row["run_id"] for row in _LOCK_SUSPECTS()]
    if not suspects:
        return Recovery()
    # Only a snapshot taken after the locks may declare a backend gone.
    _CLEAR_SNAPSHOT()
    outcomes = {}
    dying = orphaned = 0
    for lease in _EXAMINE(suspects):
        run_id = lease["run_id"]
        if not lease["claimer_alive"] and not lease["worker_alive"]:
            if lease["row_exists"]:
                outcomes[run_id] = _outcome(lease)
            else:
                _DROP_LEASE(run_id)
            continue

        if lease["ending"] is None:
            if lease["overdue"]:
                _MARK_ENDING(run_id, "timeout", None)
            elif lease["claimer_alive"]:
                continue
            elif lease["orphaned_too_long"]:
                _MARK_ENDING(run_id, "lost", "its Processor stopped answering")
            else:
                _MARK_ORPHANED(run_id)
                orphaned += 1
                continue
        if lease["worker_alive"]:
            _END_WORKER(run_id)
            dying += 1
    return Recovery(dying, orphaned + len(finish(outcomes)))


def _outcome(lease: Row) -> Outcome:
    if lease["outcome"]:
        return kept_outcome(lease["outcome"])
    if lease["ending"] == "stop":
        return Outcome(Result("cancelled", lease["ending_detail"]))
    if lease["ending"] == "timeout":
        return timed_out(lease["timeout_seconds"])
    message = lease["ending_detail"] or "its Processor died, or lost the database"
    return Outcome(Result("interrupted", message), blameless=lease["ending"] == "shutdown")


def abandon(run_id: int, processor_id: str, ending: str, detail: str) -> str | None:
    """The Processor gives up on a run whose SQL may still be executing.

    Returns why the run really ended, or None if the Processor must say this again.
    """
    for lease in _ABANDON([run_id], processor_id, ending, detail):
        return str(lease["ending"])
    return None if _STILL_OWN([run_id], processor_id) else ending


def take_back(run_ids: list[int], processor_id: str, started_us: int) -> None:
    """Makes this backend the claimer of the runs that its Processor had before it reconnected."""
    _TAKE_BACK(run_ids, processor_id, started_us)


def hopeless(run_ids: list[int], processor_id: str) -> list[int]:
    """Those of a Processor's runs that it should stop waiting for."""
    hopeful = {row["run_id"] for row in _WORTH_WAITING_FOR(run_ids, processor_id)}
    return [run_id for run_id in run_ids if run_id not in hopeful]
