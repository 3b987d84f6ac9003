"""What the loop shares with the tasks that it launches."""

import asyncio
import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar

from pg_relay.processor.config import Config
from pg_relay.processor.observe.counters import Counters
from pg_relay.processor.outbox import Outbox
from pg_relay.processor.postgres.connecting import Server
from pg_relay.processor.postgres.logins import Logins
from pg_relay.processor.postgres.pool import Pool
from pg_relay.processor.postgres.remote import RemoteServer
from pg_relay_server.dispatch.policy.capacity import Capacity
from pg_relay_server.dispatch.policy.lines import WORKFLOW_LANE, Lines
from pg_relay_server.dispatch.policy.sweeps import Sweeps
from pg_relay_server.dispatch.policy.turns import Lane
from pg_relay_server.dispatch.protocol import DELIVERY, DETACHED, INLINE, WORKFLOW_ROWS, Attachment, Target

log = logging.getLogger("pg_relay")

REPEAT_COMPLAINT_SECONDS = 60

_Client = TypeVar("_Client")


class Context:
    def __init__(self, config: Config, channels: int | None = None) -> None:
        """`channels` is how many it serves, if that is not all."""
        self.config = config
        self.processor_id = str(uuid.uuid4())
        self.capacity = Capacity(
            {
                INLINE: Lane.of_sessions(config.workers),
                DETACHED: Lane.of_sessions(config.detached_workers),
                DELIVERY: Lane.of_channels(config.deliveries, channels),
                WORKFLOW_ROWS: WORKFLOW_LANE,
            }
        )
        self.promised: Counter[str] = Counter()
        """By lane, the slots that have been dealt to lines, and that a poll has yet to fill or give back."""
        self.lines = Lines(self.capacity, may_rest=not config.once)
        self.sweeps = Sweeps()
        self.launched_us: dict[int, int] = {}
        """Run.launched_us of each run that has yet to be reported, for Poll.launches."""
        self.polled_at: float | None = None
        """time.monotonic() of the last answered poll; None while there is no connection."""
        self.tidy_at = 0.0
        self.server: Server | None = None
        """The one that the control connection last reached."""
        self.pool = Pool()
        self.logins = Logins()
        self._remotes: dict[str, RemoteServer] = {}
        self.outbox = Outbox()
        self.counters = Counters()
        self.wake = asyncio.Event()
        self.poll_wanted = False
        self.recovery_wanted = False
        self.stopping = False
        self.stuck = 0
        """Runs whose code will end only with the process, so that a stop does not wait for them."""
        self.crash: BaseException | None = None
        self.at_exit = AsyncExitStack()
        self._clients: dict[object, Any] = {}
        self._opening_client = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._complaints: dict[str, tuple[str, float]] = {}

    def busy(self, lane: str) -> int:
        return self.capacity.lanes[lane].size - self.capacity.free[lane] - self.promised[lane]

    @property
    def busy_sessions(self) -> int:
        return self.busy(INLINE) + self.busy(DETACHED)

    @property
    def running(self) -> int:
        return sum(self.busy(lane) for lane in self.capacity.lanes if lane != WORKFLOW_ROWS)

    def remote(self, name: str, target: Target) -> RemoteServer:
        if name not in self._remotes or self._remotes[name].target != target:
            self._remotes[name] = RemoteServer(name, target, self.config.secrets)
        self._remotes[name].home = self.server
        return self._remotes[name]

    def want_poll(self) -> None:
        self.poll_wanted = True
        self.wake.set()

    def want_recovery(self) -> None:
        self.recovery_wanted = True
        self.want_poll()

    async def attach(self, attachment: Attachment) -> bool:
        """True once the session is on the run's lease, committed."""
        answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.outbox.attachments.append((attachment, answer))
        self.want_poll()
        return await answer

    async def client(self, open_client: Callable[[Config], AbstractAsyncContextManager[_Client]]) -> _Client:
        """What an executor's runs share. It is opened for the first of them, and closed at exit."""
        if open_client not in self._clients:
            async with self._opening_client:
                if open_client not in self._clients:
                    opening = open_client(self.config)
                    self._clients[open_client] = await self.at_exit.enter_async_context(opening)
        client: _Client = self._clients[open_client]
        return client

    def spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)

    def _reap(self, task: "asyncio.Task[None]") -> None:
        # A task that dies would hold its lease for ever. Exiting lets the database recover it.
        self._tasks.remove(task)
        if not task.cancelled() and task.exception():
            self.crash = task.exception()
            self.wake.set()

    def complain(self, problem: str, reason: str, hint: str | None = None) -> None:
        """Logs a lasting problem when it changes, and otherwise once a minute."""
        said, said_at = self._complaints.get(problem, ("", 0.0))
        if said != reason or time.monotonic() - said_at > REPEAT_COMPLAINT_SECONDS:
            self._complaints[problem] = reason, time.monotonic()
            log.warning(problem, extra={"fields": {"reason": reason, "hint": hint}})
