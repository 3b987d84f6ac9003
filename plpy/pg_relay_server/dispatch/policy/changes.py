"""What a claim or a finish has decided. The store writes it, with one statement for each kind of change."""

from typing import NamedTuple, TypedDict

from pg_relay_server.dispatch.policy.rows import EndedRun, Period
from pg_relay_server.dispatch.protocol import Result


class Update(TypedDict, total=False):
    """A change to a queue row. It always clears run_id. A field that is left out or None keeps its value."""

    run_at_us: int | None
    scheduled_us: int
    attempt: int
    interruptions: int
    refire: bool | None
    paused: bool
    alone: bool
    """The event must not share a batch again."""
    resolution: str | None
    uncount: bool
    """Takes one off run_count, which the claim had raised."""
    launched_us: int
    """Raises run_count for a launch that took no lease, as a workflow's does."""
    last_status: str
    last_run_us: int
    last_run_id: int | None
    period: Period | None


class Audit(NamedTuple):
    run: EndedRun
    result: Result


class ExtraRun(NamedTuple):
    """A run of a job that has a row of its own: a retry, or a run that is still owed."""

    job_id: int
    run_at_us: int
    attempt: int
    scheduled_us: int
    paused: bool
    period: Period | None


class Coverage(NamedTuple):
    """A range of a job's time, in the state "covered" or "gap". See jobs/coverage.sql."""

    job_id: int
    name: str
    from_us: int
    to_us: int
    state: str
    run_id: int | None


class Notification(NamedTuple):
    """An event that tells a channel how a run ended."""

    channel: str
    run: EndedRun
    result: Result


class ChannelHold(NamedTuple):
    """Nothing more is to start on a channel for a while, as its endpoint has asked."""

    channel: str
    until_us: int
    run_id: int


class Changes:
    """The caller holds the lock of every row that it names here."""

    def __init__(self) -> None:
        self.audits: list[Audit] = []
        # The last run or skip of each job whose spec has no occurrence left.
        self.last_of_spec: list[EndedRun] = []
        self.updates: dict[int, Update] = {}
        self.deleted: list[int] = []
        self.deleted_jobs: list[int] = []
        self.ended_leases: list[int] = []
        self.extra_runs: list[ExtraRun] = []
        self.coverage: list[Coverage] = []
        self.notifications: list[Notification] = []
        self.rows_to_send: list[int] = []
        """The runs whose stored rows, if any, now go to their job's p_on_rows channel."""
        self.holds: list[ChannelHold] = []
        self.ended_steps: list[Audit] = []
        """For the workflow package, once the rest has been written."""

    def update(self, row_id: int, fields: Update) -> None:
        self.updates.setdefault(row_id, {}).update(fields)

    def delete(self, row_id: int) -> None:
        self.updates.pop(row_id, None)
        self.deleted.append(row_id)

    def move_on(self, run: EndedRun, next_us: int | None) -> None:
        """To a job's next occurrence. If it has none, it is done."""
        self.update(run.row.id, {"run_at_us": next_us, "resolution": "done" if next_us is None else None})
        if next_us is None and run.row.spec is not None:
            self.last_of_spec.append(run)
