"""A channel's allowance: what its rate limit, and its endpoint's Retry-After, let start.

The period is counted back from each claim, so a limit holds in any period whatever.
"""

from typing import NamedTuple

from pg_relay_server.dispatch.policy.changes import Hold
from pg_relay_server.dispatch.store.statement import Statement

_ALLOWANCE = Statement(
    """SELECT a.starts, pgrelay._to_micros(a.rises_at) AS rises_us
       FROM pgrelay._rate_allowance($1, pgrelay._from_micros($2)) AS a""",
    *("text", "bigint"),
)
_LOCK_CHANNEL = Statement(
    "SELECT true FROM pgrelay.channel WHERE name = $1 FOR NO KEY UPDATE SKIP LOCKED", "text"
)
_NOTE_STARTS = Statement("SELECT pgrelay._note_starts($1, $2)", "text", "integer")
_HOLD = Statement(
    "SELECT pgrelay._hold_channel($1, pgrelay._from_micros($2), $3)", "text", "bigint", "bigint"
)


class Allowance(NamedTuple):
    starts: int
    """How many runs may start now."""
    rises_us: int
    """When a hold ends, or else when the oldest start that counts will cease to."""


def allowance(channel: str, now_us: int) -> Allowance | None:
    """None if another claim is deciding on the channel.

    The lock is held to commit, and the count that follows it has a fresh snapshot, so claims take turns.
    Taking it is a write, so a channel that is at its limit is first found out without it.
    """
    before = Allowance(**_ALLOWANCE(channel, now_us)[0])
    if before.starts <= 0:
        return before
    return Allowance(**_ALLOWANCE(channel, now_us)[0]) if _LOCK_CHANNEL(channel) else None


def note_starts(channel: str, count: int) -> None:
    """The caller has had an allowance for them."""
    if count:
        _NOTE_STARTS(channel, count)


def hold(asked: Hold) -> None:
    _HOLD(*asked)
