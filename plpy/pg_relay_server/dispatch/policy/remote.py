"""Whether a run on another server took effect, from what that server says once its backend has gone."""

from typing import NamedTuple

from pg_relay_server.dispatch.policy.rows import SECOND_US
from pg_relay_server.dispatch.protocol import RemoteBackend


class Restart(NamedTuple):
    """The checkpoint with which a server last came up."""

    at_us: int
    """In whole seconds."""
    next_xact_id: int


def fate_of(
    backend: RemoteBackend, status: str | None, may_have_crashed: bool, restart: Restart | None
) -> str | None:
    """Returns "committed", "ended" or "unknown", or None if it is too soon. `status` is pg_xact_status()'s.

    A crash forgets the transaction ids that had not reached the disk, and hands them out again. So after
    one, "committed" may be said of a stranger. The first id that was handed out since tells which, but the
    server shows that only until its next checkpoint. A crash resets its statistics, and so may its DBA.
    """
    if status == "in progress":
        return "ended" if may_have_crashed else None
    if status != "committed":
        return "ended" if status == "aborted" else "unknown"
    if not may_have_crashed or (restart and restart.at_us + SECOND_US <= backend.started_us):
        return "committed"
    if restart is None:
        return "unknown"
    return "committed" if int(backend.xact_id or 0) < restart.next_xact_id else "ended"
