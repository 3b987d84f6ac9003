"""What a Processor and pgrelay._poll() say to each other about runs."""

from dataclasses import dataclass, field
from typing import Any

PROTOCOL = 1

INLINE, DETACHED = "inline", "detached"

MAX_NOTICES = 50
MAX_NOTICE_CHARACTERS = 1000
MAX_MESSAGE_CHARACTERS = 10_000

Report = dict[str, Any]
"""How a run ended. Its "status" is one of:

ok, error   the action ran to its end
unstarted   it never began, so the row goes back as it was
lost        the worker's connection is gone, and its SQL may still be executing
shutdown    the same, because this Processor is stopping
recorded    the action's own transaction audited it, or left the result "on_lease"; never sent
"""


@dataclass(frozen=True)
class Run:
    run_id: int
    queue_id: int
    job_name: str | None
    channel: str
    action_type: str
    action: str | None = field(repr=False)
    payload: str | None = field(repr=False)
    scheduled_for: str
    attempt: int
    detached: bool
    timeout_seconds: float | None
    run_as: str | None
    login: bool
    database: str | None
    settings: dict[str, Any] | None = field(repr=False)
    message_key: str
    holder: str | None
    worker_pid: int | None

    @classmethod
    def from_answer(cls, fields: dict[str, Any]) -> "Run":
        """A newer database may say more than this Processor knows about."""
        return cls(*[fields[name] for name in cls.__dataclass_fields__])

    @property
    def lane(self) -> str:
        return DETACHED if self.detached else INLINE

    @property
    def uses_pool(self) -> bool:
        return not (self.login or self.database or self.settings is not None)


class Notices:
    """The first notices of a run, and how many more there were."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._dropped = 0
        self.warning: str | None = None

    def add(self, severity: str, message: str) -> None:
        if severity == "WARNING" and self.warning is None:
            self.warning = f"WARNING: {message[:MAX_MESSAGE_CHARACTERS]}"
        if len(self._lines) < MAX_NOTICES:
            self._lines.append(f"{severity}: {message[:MAX_NOTICE_CHARACTERS]}")
        else:
            self._dropped += 1

    def lines(self) -> list[str] | None:
        return [*self._lines, f"({self._dropped} more)"] if self._dropped else self._lines or None
