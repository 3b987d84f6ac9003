"""Reading and changing the leases that recovery looks at."""

import time
from collections.abc import Sequence

from pg_relay_server.dispatch.policy.rows import Crashed, Suspect
from pg_relay_server.dispatch.store.queue import row_with_id
from pg_relay_server.dispatch.store.statement import Statement

_CLEAR_SNAPSHOT = Statement("SELECT pg_stat_clear_snapshot()")

_LOCK = Statement(
    """
    SELECT run_id FROM pgrelay.lease AS l
    WHERE run_id = ANY (ARRAY(SELECT run_id FROM pgrelay._leases_here()))
      AND NOT (pgrelay._in_cluster() AND pgrelay._awaits_verdict(l))
      AND (ending IS NOT NULL OR pgrelay._overdue_by(l, $1) >= '0'
           OR NOT pgrelay._alive(claimer_pid, claimer_started_at))
      AND ($2 IS NULL OR channel = ANY ($2))
    FOR UPDATE SKIP LOCKED
    """,
    "float8",
    "text[]",
)

_EXAMINE = Statement(
    """
    SELECT run_id, ending, outcome, said,
           remote IS NOT NULL AND (remote ? 'trouble' OR NOT pgrelay._made_here(lease)) AS is_out_of_reach,
           coalesce(ending_detail, CASE ending WHEN 'timeout' THEN remote ->> 'blocker' END) AS ending_detail,
           pgrelay._alive(claimer_pid, claimer_started_at) AS claimer_alive,
           pgrelay._alive(worker_pid, worker_started_at) OR pgrelay._may_run_remotely(lease) AS worker_alive,
           coalesce(pgrelay._overdue_by(lease, $2) >= '0', false) AS overdue,
           date_part('epoch', deadline_at - launched_at) AS timeout_seconds,
           date_part('epoch', clock_timestamp() - orphaned_at) AS orphaned_seconds,
           EXISTS (SELECT FROM pgrelay.queue WHERE id = queue_id) AS row_exists
    FROM pgrelay.lease WHERE run_id = ANY ($1) ORDER BY run_id
    """,
    "bigint[]",
    "float8",
)

_HOW_FAR_IT_GOT = Statement(
    """
    SELECT pgrelay._how_it_ended(l) AS how_it_ended,
           (SELECT pgrelay._to_micros(m.finished_at) FROM pgrelay._commit_mark AS m
            WHERE m.run_id = l.run_id) AS committed_us
    FROM pgrelay.lease AS l WHERE l.run_id = ANY ($1) ORDER BY l.run_id
    """,
    "bigint[]",
)

# When a backend crashes, the postmaster lives on and starts every other process anew, at `respawned_at`.
# A promoted standby has been running for longer, and is up only as of the last commit that it replayed.
_SERVER = """
    SELECT backend_start AS respawned_at, greatest(backend_start, pg_last_xact_replay_timestamp()) AS up_at
    FROM pg_stat_activity WHERE backend_type = 'checkpointer'"""

# A restart of the postmaster or a failover was more likely an operator's doing. Then only a run that had been
# cut short before is suspected.
_CRASHED = Statement(
    f"""
    WITH server AS MATERIALIZED ({_SERVER})
    SELECT l.run_id, q.interruptions,
           coalesce(date_part('epoch', clock_timestamp() - l.orphaned_at), 0) AS waited_seconds,
           EXISTS (SELECT FROM pgrelay.lease AS other
                   WHERE other.node_id = l.node_id AND other.launched_at > server.up_at
                     AND (SELECT refire FROM pgrelay.queue WHERE id = other.queue_id)) AS repeat_in_progress
    FROM pgrelay.lease AS l JOIN {row_with_id("q", "l.queue_id")} CROSS JOIN server
    WHERE l.run_id = ANY ($1) AND l.worker_started_at < server.up_at AND l.origin = pgrelay._origin()
      AND (l.worker_started_at BETWEEN pg_postmaster_start_time() AND server.respawned_at
           OR q.interruptions > 0)
    ORDER BY l.run_id
    """,
    "bigint[]",
)

_OUTLIVING = Statement(
    f"""
    SELECT l.run_id FROM pgrelay.lease AS l JOIN pgrelay.channel AS c ON c.name = l.channel
    WHERE l.run_id = ANY ($1) AND c.action_type = 'command' AND l.outcome IS NULL
      AND (l.worker_started_at < (SELECT up_at FROM ({_SERVER}) AS server) OR l.origin <> pgrelay._origin())
      AND coalesce(date_part('epoch', clock_timestamp() - l.orphaned_at), 0) < $2
    """,
    "bigint[]",
    "float8",
)

note_orphaned = Statement(
    """UPDATE pgrelay.lease SET orphaned_at = clock_timestamp()
       WHERE run_id = $1 AND coalesce(orphaned_at > clock_timestamp(), true)""",
    "bigint",
)
set_ending = Statement(
    """UPDATE pgrelay.lease SET ending = $2, ending_detail = CASE
           WHEN $2 = 'timeout' THEN pgrelay._spell_backend(pgrelay._root_blocker(worker_pid)) ELSE $3 END
       WHERE run_id = $1""",
    *("bigint", "text", "text"),
)
end_worker = Statement("SELECT pgrelay._end_worker($1)", "bigint")
drop = Statement("DELETE FROM pgrelay.lease WHERE run_id = $1", "bigint")


def lock(channels: Sequence[str] | None) -> list[Suspect]:
    """The order of the three statements matters.

    Only a look at the backends that comes after the locks may declare one gone. And only a snapshot that
    comes after that is sure to show all that the backend committed.
    """
    _CLEAR_SNAPSHOT()
    run_ids = _LOCK.column(time.monotonic(), channels)
    if not run_ids:
        return []
    _CLEAR_SNAPSHOT()
    leases = _EXAMINE(run_ids, time.monotonic())
    return [
        Suspect(**lease, **progress) for lease, progress in zip(leases, _HOW_FAR_IT_GOT(run_ids), strict=True)
    ]


def crashes(run_ids: list[int]) -> list[Crashed]:
    """Those of some dead leases whose SQL was executing when the server went down, and may be to blame."""
    return [Crashed(**record) for record in _CRASHED(run_ids)] if run_ids else []


def outliving(run_ids: list[int], seconds: float) -> list[int]:
    """Those of some dead leases that the server took down under a command, if noticed within `seconds`."""
    return _OUTLIVING.column(run_ids, seconds) if run_ids else []
