"""A task that has been sent: how it stands, its result, and cancelling it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from pg_relay.tasks.databases import Database
from pg_relay.tasks.requests import Cancel, Look

if TYPE_CHECKING:
    from pg_relay.tasks.signature import Signature

_Result = TypeVar("_Result")

_FIRST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class State:
    status: str
    """waiting, running, ok, failed, cancelled, expired, or gone: merged, purged, or never the caller's."""
    channel: str | None = None
    output: str | None = field(default=None, repr=False)
    """The result as JSON."""
    message: str | None = None
    attempts: int = 0
    """How many have started."""
    sent_at: str | None = None
    started_at: str | None = None
    """With `finished_at`, of the latest attempt. Times are in ISO 8601."""
    finished_at: str | None = None
    payload: str | None = field(default=None, repr=False)
    """None once it has succeeded."""
    errors: list[dict[str, str]] = field(default_factory=list)
    """The `message` and `detail` of its latest failed attempts, oldest first."""
    is_uncommitted: bool = False
    """The reader's own transaction sent it, and is still open."""
    needs_drain: bool = False
    """It waits in the queue of `app.testing()`."""
    snapshot: str | None = None
    """Under repeatable read, when the reader's transaction began. It can see no later commit."""
    first_started_at: str | None = None

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "State":
        return cls(**{name: fields[name] for name in cls.__dataclass_fields__ if name in fields})


class Described(Protocol):
    """What a handle needs of its task."""

    name: str

    @property
    def signature(self) -> "Signature": ...


class TaskFailed(Exception):
    """The task will give no result. `status` says why, as in `State`."""

    def __init__(self, message: str, status: str = "failed") -> None:
        super().__init__(message)
        self.status = status


class Handle(Generic[_Result]):
    """It uses the connection that sent the task. `task.using(another).handle(id)` uses another."""

    __slots__ = ("_database", "_task", "id")

    def __init__(self, id: int, task: Described, database: Callable[[], Database]) -> None:
        self.id = id
        self._task = task
        self._database = database

    def __repr__(self) -> str:
        return f"<Handle {self._task.name} {self.id}>"

    def state(self) -> State:
        return self._state_of(self._database().ask(Look(self.id)))

    async def astate(self) -> State:
        return self._state_of(await self._database().aask(Look(self.id)))

    def result(self, timeout: float | None = None) -> _Result:
        """Waits for what the task returns. Raises TaskFailed if nothing will come, or else TimeoutError."""
        wait = _Wait(self._label, timeout)
        while (state := self.state()).status != "ok":
            time.sleep(wait.pause_after(state))
        result: _Result = self._task.signature.load_result(state.output)
        return result

    async def aresult(self, timeout: float | None = None) -> _Result:
        wait = _Wait(self._label, timeout)
        while (state := await self.astate()).status != "ok":
            await asyncio.sleep(wait.pause_after(state))
        result: _Result = self._task.signature.load_result(state.output)
        return result

    def cancel(self) -> bool:
        """Stops the task if it is running, and keeps it from starting. False if there was nothing to do."""
        return bool(self._database().ask(Cancel(self.id)))

    async def acancel(self) -> bool:
        return bool(await self._database().aask(Cancel(self.id)))

    @property
    def _label(self) -> str:
        return f'task "{self._task.name}" (id {self.id})'

    def _state_of(self, fields: dict[str, Any]) -> State:
        state = State.of(fields)
        return state if state.channel == self._task.name else State("gone")


class _Wait:
    def __init__(self, label: str, timeout: float | None) -> None:
        self._label = label
        self._timeout = float("inf") if timeout is None else timeout
        self._began = time.monotonic()
        self._snapshot: str | None = None

    def pause_after(self, state: State) -> float:
        """How long to sleep before the next look. Raises if no look could ever find a result."""
        if state.status == "gone":
            raise TaskFailed(
                f"{self._label} is gone: it was merged into another, purged, rolled back, "
                "or sent by another role",
                state.status,
            )
        if state.status not in ("waiting", "running"):
            ending = "was cancelled" if state.status == "cancelled" else state.status
            raise TaskFailed(f"{self._label} {ending}: {state.message}", state.status)
        if state.is_uncommitted:
            raise RuntimeError(f"{self._label} cannot start until the transaction that sent it has committed")
        if state.needs_drain:
            raise RuntimeError(f"{self._label} has not run: call drain() on the test's queue first")
        if state.snapshot is not None and state.snapshot == self._snapshot:
            raise RuntimeError(
                f"{self._label} has not ended, and this transaction's isolation level would hide its end"
            )
        self._snapshot = state.snapshot
        waited = time.monotonic() - self._began
        if waited >= self._timeout:
            raise TimeoutError(f"{self._label} is still {state.status} after {self._timeout:g} s")
        return min(max(waited / 4, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS, self._timeout - waited)
