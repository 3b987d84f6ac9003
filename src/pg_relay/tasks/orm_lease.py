"""An atomic run in an ORM's own transaction, on a connection that the worker did not open.

Inside that transaction, the ORM's side calls `attach` with the backend's pid, then the task, then `finish`.
The pid is read inside the transaction because only then does a pooler keep to one backend.

After a failure it closes the connection instead of rolling back. A pooler would hand a rolled-back backend to
others while it is still on the lease; if the worker then died, that lease would last until its timeout.
"""

import asyncio

from pg_relay.processor.attempt import RECORDED, UNSTARTED, Attempt
from pg_relay.tasks.results import finish_arguments
from pg_relay.tasks.transactions import CONNECTION_LOST, LeaseLost
from pg_relay_server.dispatch.protocol import Attachment, Result

BACKEND_PID = "SELECT pg_catalog.pg_backend_pid()"
# Run before `finish`, so that the commit itself has nothing left to refuse.
DEFERRED_CHECKS = "SET CONSTRAINTS ALL IMMEDIATE"


class OrmLease:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._loop = asyncio.get_running_loop()
        self.result: Result | None = None
        """If set, it is the run's result, whatever the handler returned or raised."""

    def attach(self, backend_pid: int) -> None:
        """For a handler's thread."""
        asyncio.run_coroutine_threadsafe(self.aattach(backend_pid), self._loop).result()

    async def aattach(self, backend_pid: int) -> None:
        """The lease then lasts as long as the backend may be executing, and a timeout ends the backend."""
        attempt = self._attempt
        if attempt.aborted or not await attempt.context.attach(Attachment(attempt.run.run_id, backend_pid)):
            self.result = attempt.aborted or UNSTARTED
            raise LeaseLost

    def finish_arguments(self, returned: object) -> dict[str, int | str | None]:
        """For results.FINISH. Tell `check_finished` whether that gave a row."""
        return finish_arguments(self._attempt.run.run_id, returned)

    def check_finished(self, finished: bool) -> None:
        if not finished:
            self.note_lost()
            raise LeaseLost

    def note_committed(self) -> None:
        self.result = RECORDED

    def note_lost(self) -> None:
        self.result = self.result or self._attempt.aborted or CONNECTION_LOST
