"""What to make of a lease whose run has not been reported."""

import json

from pg_relay_server.dispatch.policy.finish import MAX_INTERRUPTIONS, UNSTARTED, Outcome, timed_out
from pg_relay_server.dispatch.policy.rows import Crashed, Suspect
from pg_relay_server.dispatch.protocol import Result
from pg_relay_server.dispatch.wire import read

# How long SQL may go on after its Processor's control connection has gone. A Processor that is merely
# reconnecting takes its leases back well within this; a frozen one does not. The lease itself has no timer.
ORPHAN_SECONDS = 10
# After a crash of the server, the wait before a run's first repeat. It grows fourfold with each crash.
CRASH_BACKOFF_SECONDS = 1
# The longest that a repeat waits for those of other runs that the same crash cut short.
APART_SECONDS = 60
# A restart or failover ends a command's lease and not its program, which takes this long at most to be
# stopped. See SILENCE_SECONDS in the Processor's command/runner.py.
COMMAND_SECONDS = 17

_COMMITTED = Result("ok", detail="It committed, but its Processor did not report that. Its notices are lost.")
_UNKNOWN = Result(
    "error",
    "it is not known whether the run took effect",
    "08007",
    "It was cut off from its server, which has since failed over, crashed, been replaced or been dropped.",
    "It is not retried. Look for its effects there, and call pgrelay.retry() if they are missing.",
    final=True,
)


def ending_of(lease: Suspect) -> tuple[str, str | None] | None:
    """Why the session of a lease that is still alive must be ended, if it must."""
    if lease.ending is not None:
        return lease.ending, lease.ending_detail
    if lease.overdue:
        return "timeout", None
    if not lease.claimer_alive and (lease.orphaned_seconds or 0) > ORPHAN_SECONDS:
        return "lost", "its Processor stopped answering"
    return None


def outcome_of(lease: Suspect) -> Outcome:
    """For a lease whose backends are both gone."""
    if lease.outcome:
        kept = json.loads(lease.outcome)
        result = read(Result, kept["result"], final=kept["final"])
        return Outcome(result, finished_us=kept["finished_us"], pid=kept["pid"])
    if lease.how_it_ended == "committed":
        return Outcome(_COMMITTED, finished_us=lease.committed_us)
    outcome = _cut_short(lease)
    return outcome._replace(result=outcome.result._replace(**json.loads(lease.said or "{}")))


def _cut_short(lease: Suspect) -> Outcome:
    if lease.how_it_ended == "unknown":
        return Outcome(_UNKNOWN)
    if lease.how_it_ended == "stop":
        return Outcome(Result("cancelled", lease.ending_detail))
    if lease.how_it_ended == "unstarted":
        return UNSTARTED
    if lease.how_it_ended == "timeout":
        return timed_out(lease.timeout_seconds or 0, blocker=lease.ending_detail)
    message = lease.ending_detail or "its Processor died, or lost the database"
    return Outcome(Result("interrupted", message), blameless=lease.how_it_ended == "shutdown")


def delayed_after_crash(runs: list[Crashed]) -> list[int]:
    """The runs whose dead leases stay for now, so that their rows cannot be claimed.

    Any of them may have crashed the server. They are let go one at a time, so that the next crash is charged
    to the culprit alone. The latest launch goes first: it is the likeliest, and uses up its tries meanwhile.
    """
    repeats = [run for run in runs if run.interruptions + 1 < MAX_INTERRUPTIONS]
    first = max((run.run_id for run in repeats), default=None)

    def is_delayed(run: Crashed) -> bool:
        if run.waited_seconds < CRASH_BACKOFF_SECONDS * 4**run.interruptions:
            return True
        must_wait = run in repeats and (run.repeat_in_progress or run.run_id != first)
        return must_wait and run.waited_seconds < APART_SECONDS

    return [run.run_id for run in runs if is_delayed(run)]
