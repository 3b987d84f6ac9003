"""Steps that wait: for their delay, for a signal, or between two checks of p_wait_for.

A delay or a signal has no task. The wait is in the run's state, and the run's row is next due when it ends.

    waits             by step, its phase and signal, when the step and the wait began, and when that must end
    signals           by step, the signal that signal_workflow() has kept: its value's id, its sender and time
    delays            by step, when its delay began, so that a resumption does not begin it again
    is_idle           every step that has begun is waiting, so the run can give its place to an earlier one
    resting_since_us  it is idle, and not for p_wait_for alone. `rested_us` adds up such spells
"""

from typing import Any

from pg_relay_server.dispatch.policy.rows import SECOND_US
from pg_relay_server.schedules.errors import quoted
from pg_relay_server.workflow.policy.graph import DELAY, SIGNAL, WAIT_FOR, Step

# p_wait_for is checked again after half as long as it has waited, within these bounds.
LEAST_PAUSE_US, MOST_PAUSE_US = 5 * SECOND_US, 60 * SECOND_US


class Waits:
    """Reads and changes those keys of one run's state."""

    def __init__(self, state: dict[str, Any]) -> None:
        self._state = state
        self._waits: dict[str, dict[str, Any]] = state.get("waits", {})

    def __len__(self) -> int:
        return len(self._waits)

    def begin(self, number: int, step: Step, phase: str, now_us: int, step_us: int | None) -> None:
        """`step_us` is when an earlier phase began the step. A wait that has begun stays as it is."""
        wait: dict[str, Any] = {"phase": phase, "since_us": now_us, "step_us": step_us or now_us}
        if phase == DELAY:
            began_us = self._state.setdefault("delays", {}).setdefault(str(number), now_us)
            wait["until_us"] = began_us + (step.delay_us or 0)
        elif step.timeout_us:
            wait["until_us"] = now_us + step.timeout_us
        if phase == SIGNAL:
            wait["signal"] = step.signal
        self._state["waits"] = self._waits
        self._waits.setdefault(str(number), wait)

    def end(self, number: int) -> dict[str, Any]:
        return self._waits.pop(str(number), {})

    def without_task(self) -> list[int]:
        """The steps that wait for a delay or a signal."""
        return [int(key) for key, wait in self._waits.items() if wait["phase"] != WAIT_FOR]

    def is_met(self, number: int, now_us: int) -> bool:
        phase = self._waits[str(number)]["phase"]
        return self._is_signalled(number) or (phase == DELAY and self.has_run_out(number, now_us))

    def has_run_out(self, number: int, now_us: int) -> bool:
        return bool(self._waits[str(number)].get("until_us", now_us + 1) <= now_us)

    def next_check_us(self, number: int, now_us: int) -> int:
        """Of a p_wait_for that has just been found false."""
        wait = self._waits[str(number)]
        next_us = now_us + min(max((now_us - wait["since_us"]) // 2, LEAST_PAUSE_US), MOST_PAUSE_US)
        return int(min(next_us, wait.get("until_us", next_us)))

    def ends_us(self, now_us: int) -> list[int]:
        """When each wait that has no task ends, if nothing else happens."""
        ends = (
            now_us if self._is_signalled(number) else self._waits[str(number)].get("until_us")
            for number in self.without_task()
        )
        return list(filter(None, ends))

    def note_idle(self, is_idle: bool, now_us: int) -> None:
        self._state.pop("is_idle", None)
        since_us = self._state.pop("resting_since_us", None)
        if is_idle:
            self._state["is_idle"] = True
        if is_idle and self.without_task():
            self._state["resting_since_us"] = since_us or now_us
        elif since_us:
            self._state["rested_us"] = self._state.get("rested_us", 0) + now_us - since_us

    def forget(self, number: int) -> None:
        """A step that is to be done anew waits anew."""
        for key in ("signals", "delays"):
            self._state.get(key, {}).pop(str(number), None)

    def _is_signalled(self, number: int) -> bool:
        return self._waits[str(number)]["phase"] == SIGNAL and str(number) in self._state.get("signals", ())


def timeout_message(step: Step, phase: str) -> str:
    seconds = (step.timeout_us or 0) / SECOND_US
    if phase == SIGNAL:
        return f"signal {quoted(step.signal or '')} was not sent within {seconds:g} s"
    return f"p_{WAIT_FOR} was still not true after {seconds:g} s"
