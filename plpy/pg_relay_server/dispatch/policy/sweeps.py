"""When a Processor sweeps: reads the head of every line, to find those that no wake-up or answer has shown.

Usually one step covers them all, in well under a millisecond. With thousands of lines, or with dead rows that
VACUUM may not remove yet, a sweep is long, and is followed by a long rest. The channels that wake-ups name
are then swept by themselves, so that their rows need not wait for it. Beside 5,000 lines that takes 0.7 ms,
where the whole sweep takes 72 ms and rests for 720.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from pg_relay_server.dispatch.policy.rows import ADHOC, SECOND_US, STEPS, WORKFLOWS
from pg_relay_server.dispatch.protocol import Sweep, Swept

BUILT_IN = (ADHOC, WORKFLOWS, STEPS)
SWEEP_SECONDS = 1.0
# The rest after a sweep is REST_FACTOR times its cost: the time in the server, and POLL_US for each step.
REST_FACTOR, POLL_US = 10, 300
# A rest longer than this would show in a job's lateness.
LONG_REST_SECONDS = 0.02
# Bounds the channels that are swept by name, since any role can send a wake-up with any name in it.
MAX_HINTS = 64


@dataclass
class Round:
    """The timing of one recurring sweep: of every line, or of the named channels."""

    step: Sweep | None = None
    """The next step of the sweep in progress."""
    is_asking: bool = False
    due_at: float = 0
    rest_until: float = 0
    rest_seconds: float = 0
    cost_us: int = 0
    met_dead_rows: bool = False
    slow_in_a_row: int = 0

    @property
    def next_at(self) -> float:
        return float("inf") if self.is_asking else 0 if self.step else max(self.due_at, self.rest_until)

    @property
    def is_slow(self) -> bool:
        """A backend's first sweep also pays for planning, so one slow sweep shows nothing."""
        return self.slow_in_a_row > 1

    def answered(self, swept: Swept, now_at: float) -> None:
        self.is_asking = False
        self.cost_us += swept.cost_us + POLL_US
        self.met_dead_rows |= swept.met_dead_rows
        self.step = self.step._replace(after=swept.last) if self.step and swept.last else None
        if self.step is None:
            self.slow_in_a_row = self.slow_in_a_row + 1 if self.met_dead_rows else 0
            self.rest_seconds = REST_FACTOR * self.cost_us / SECOND_US if self.slow_in_a_row != 1 else 0
            self.rest_until = now_at + self.rest_seconds
            self.cost_us, self.met_dead_rows = 0, False

    def failed(self) -> None:
        """The step got no answer. It is sent again, on the control connection."""
        self.is_asking, self.slow_in_a_row = False, 0


class Sweeps:
    def __init__(self) -> None:
        self.whole, self._named = Round(), Round()
        self._hints: dict[str, None] = {}
        """The channels for the next sweep by name."""

    def hurry(self, channels: Iterable[str] = BUILT_IN) -> None:
        """Rows may have turned up in lines that are not known to be due, most likely on these channels."""
        self.whole.due_at = self._named.due_at = 0
        self._hints |= {name: None for name in channels if len(self._hints) < MAX_HINTS or name in BUILT_IN}

    @property
    def next_at(self) -> float:
        return min(each.next_at for each in self._rounds)

    @property
    def is_complete(self) -> bool:
        """A whole sweep has begun and ended since the last call of `hurry`."""
        return self.whole.step is None and self.whole.due_at > 0

    def take(self, now_at: float) -> tuple[Round, Sweep] | None:
        """The step to ask for now, if any. Its round must be told of the answer."""
        for each in self._rounds:
            if each.next_at <= now_at:
                if each.step is None:
                    each.step = Sweep(None if each is self.whole else [*self._hints] or BUILT_IN)
                    each.due_at = now_at + SWEEP_SECONDS
                    if each is self._rounds[0]:
                        self._hints = {}
                each.is_asking = True
                return each, each.step
        return None

    @property
    def _rounds(self) -> list[Round]:
        """Channels are swept by name only while the whole sweep is long."""
        is_long = self.whole.rest_seconds > LONG_REST_SECONDS or self.whole.cost_us > 0
        return [self._named, self.whole] if is_long or self._named.step else [self.whole]
