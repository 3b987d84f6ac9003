"""When a job is due: the occurrences of its spec, each moved later by the job's delay and jitter."""

from typing import NamedTuple, Protocol

from pg_relay_server.dispatch.policy.rows import QueueRow
from pg_relay_server.jitter import offset_us


class Calendar(Protocol):
    """The calculator. It asks the server about time zones, so the policy is handed it. Raises SpecError."""

    def next_run(self, spec: str, after_us: int, zone: str) -> int | None: ...
    def skip_past(self, spec: str, since_us: int, now_us: int, zone: str) -> tuple[int | None, int]: ...
    def last_within(self, spec: str, after_us: int, until_us: int, zone: str) -> int | None: ...
    def last_before(self, spec: str, before_us: int, zone: str) -> int | None: ...
    def first_period_start(self, spec: str, registered_us: int, start_us: int | None, zone: str) -> int: ...
    def form(self, spec: str) -> str: ...


def offset_of(row: QueueRow) -> int:
    """How long after each of its occurrences the row's job is due."""
    return (row.delay_us or 0) + (
        offset_us(row.job_name, row.jitter_us) if row.job_name and row.jitter_us else 0
    )


class Timetable(NamedTuple):
    """Takes and gives the times at which a job is due, as run_at holds them."""

    calendar: Calendar
    spec: str
    zone: str
    offset_us: int

    @classmethod
    def of(cls, row: QueueRow, calendar: Calendar) -> "Timetable | None":
        """None unless the row is a recurring job's own."""
        return None if row.spec is None else cls.of_job(row, calendar)

    @classmethod
    def of_job(cls, row: QueueRow, calendar: Calendar) -> "Timetable | None":
        """Also for the rows of a recurring job's retries and manual runs."""
        if row.job_spec is None or row.job_name is None:
            return None
        return cls(calendar, row.job_spec, row.zone, offset_of(row))

    @property
    def form(self) -> str:
        return self.calendar.form(self.spec)

    def occurrence_before(self, before_us: int) -> int:
        """Or one interval earlier. Without any, `before_us` itself."""
        found_us = self.calendar.last_before(self.spec, before_us, self.zone)
        return before_us if found_us is None else found_us

    def latest_occurrence(self, since_us: int, now_us: int) -> int:
        """The last that is due by `now_us`, of those from the occurrence `since_us` on."""
        return self.calendar.last_within(self.spec, since_us, self.occurrence(now_us), self.zone) or since_us

    def occurrence(self, due_us: int) -> int:
        return due_us - self.offset_us

    def next_after(self, after_us: int) -> int | None:
        return self._due(self.calendar.next_run(self.spec, self.occurrence(after_us), self.zone))

    def skip_past(self, since_us: int, now_us: int) -> tuple[int | None, int]:
        """The first time after `now_us`, and how many lie in (since_us, now_us]."""
        since_us, now_us = self.occurrence(since_us), self.occurrence(now_us)
        next_us, passed = self.calendar.skip_past(self.spec, since_us, now_us, self.zone)
        return self._due(next_us), passed

    def last_within(self, after_us: int, until_us: int) -> int | None:
        after_us, until_us = self.occurrence(after_us), self.occurrence(until_us)
        return self._due(self.calendar.last_within(self.spec, after_us, until_us, self.zone))

    def _due(self, occurrence_us: int | None) -> int | None:
        return None if occurrence_us is None else occurrence_us + self.offset_us
