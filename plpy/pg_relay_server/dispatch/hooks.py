"""What dispatch asks of the workflow package, which it does not import."""

from collections.abc import Callable
from typing import Protocol

from pg_relay_server.dispatch.policy.changes import Audit
from pg_relay_server.dispatch.policy.rows import Candidate


class Workflows(Protocol):
    def serve(self, due: list[Candidate], now_us: int) -> None:
        """Deals with locked rows of channel pg_relay.workflow, which take no lease."""

    def prepare_tasks(self, due: list[Candidate]) -> list[Candidate]:
        """Gives locked tasks their steps' SQL, and leaves out those that must no longer start."""

    def keep_output(self, task_id: int, output: str) -> str | None:
        """Makes what a worker returned the output of this task. If it cannot be one, returns why."""

    def after_tasks(self, ended: list[Audit]) -> None:
        """Moves on the runs of these tasks, once their audit rows have been written."""


Hooks = Callable[[], Workflows]
"""Loads that package, which a backend does only when it meets or expects a row of a workflow."""
