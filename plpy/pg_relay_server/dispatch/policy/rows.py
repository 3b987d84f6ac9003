"""What the store reads, and the policy decides on. Instants and durations are microseconds."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pg_relay_server.dispatch.protocol import Backend, Run, SessionKind

SECOND_US = 1_000_000
ADHOC = "pg_relay.adhoc"
WORKFLOWS, STEPS = "pg_relay.workflow", "pg_relay.step"

Kind = Literal["event", "job", "extra_run", "workflow_run", "task", "report"]
"""What pgrelay._kind() says of a row."""


class Claimer(NamedTuple):
    """Who is claiming. Its fields are a Poll's, and a caller of claim() has no processor_id."""

    processor_id: str | None
    abilities: Sequence[str]
    last_resorts: Sequence[str] = ()
    channels: Sequence[str] | None = None


class Channel(NamedTuple):
    """A channel that a claim may take from, as it is at that moment."""

    action: str | None
    timeout_seconds: float
    has_rate_limit: bool
    room: int | None
    """How many more runs may start, if there is any limit."""
    held_by: str | None
    """Which limit gives `room`: "limit" for p_max_concurrency, or "rate"."""
    rises_us: int | None
    """When the rate next allows more."""


class Due(NamedTuple):
    """A row that a claim has locked."""

    id: int
    run_id: int
    bytes: int
    is_routine: bool
    """It is an event that the policy has nothing to decide on."""


class Period(NamedTuple):
    """The time that a run is responsible for, without its last instant."""

    from_us: int
    to_us: int
    is_fixed: bool = False
    """If its run fails, it is a gap. Otherwise the next run takes it, and a retry keeps only its end."""


class Backfill(NamedTuple):
    """Some time, to be cut into periods by the spec that a job had when the backfill was asked for."""

    spec: str
    zone: str
    from_us: int
    to_us: int
    again: bool = False
    """Covered time is run too."""
    exact: bool = False
    """A last period that ends at no occurrence is run too. Only a backfill that 0.2.0 queued lacks this."""


class QueueRow(NamedTuple):
    """A locked row of pgrelay.queue. For a retry or manual run, the options are those of its job."""

    id: int
    kind: Kind
    history_id: int
    """The key of its audit rows: its job's id, or else its own."""
    job_name: str | None
    channel: str
    owner: str
    cause: str
    attempt: int
    interruptions: int
    run_at_us: int
    scheduled_us: int | None
    """Set on a retry, whose run_at is not the time that it stands for."""
    spec: str | None
    zone: str
    jitter_us: int | None
    delay_us: int | None
    options: dict[str, Any]
    max_retries: int
    retry_delay_us: int
    withdrawn: bool
    paused: bool
    """A retry is queued paused if its row is. A manual run is never paused, so neither is its retry."""
    on_failure: str | None
    """The job's, or for an event its channel's."""
    logs_ok: bool
    job_spec: str | None
    span: Period | None
    """Its job's: from the start of the first period to the end of the latest."""
    registered_us: int | None
    """With its p_start_at, for a job that has no span yet."""
    start_us: int | None
    open_time: Period | None
    """For a retry, a backfill or a manual run that is due: the first time that it could take."""
    period: Period | None
    """On a row other than a job's own, what it has kept from an earlier attempt, or was given."""
    backfill: Backfill | None
    merged: int | None
    """How many other events it has taken the place of."""
    refire: bool
    """Its last run was interrupted, so the next is a repeat."""
    message_prefix: str | None

    @property
    def catches_up(self) -> bool:
        return "catch_up" in self.options


class Candidate(NamedTuple):
    """A locked row that is not routine, and the run that it would become."""

    row: QueueRow
    run: Run
    by_admin: bool
    expired: bool
    max_lateness_us: int | None
    refusal: str | None
    """Why its owner may no longer run it."""
    merge_hash: int | None = None
    hold: str | None = None
    """queue.hold, as JSON: why the row last had to wait."""
    settles_in: list[str] | None = None
    """For p_settle, the databases whose late commits it waits for."""
    as_of_us: int | None = None
    """When its hold began. Its period is worked out as at that time, so that it stops growing."""


class Launch(NamedTuple):
    """A candidate that the policy lets run."""

    candidate: Candidate
    scheduled_us: int
    next_us: int | None = None
    """When its job is next due."""
    skipped_slots: int = 0
    period: Period | None = None


class Start(NamedTuple):
    """A row that is to be leased, and where it will run."""

    row_id: int
    run_id: int
    session_kind: SessionKind | None
    """Of the idle sessions that could run it."""
    may_prefetch: bool
    launch: Launch | None = None
    """None for a routine row."""
    session: Backend | None = None
    prefetched: bool = False
    """It is queued behind another run on that session."""


class EndedRun(NamedTuple):
    """A run that has ended, with its row as that is now: the job may have been changed meanwhile."""

    row: QueueRow
    run_id: int
    channel: str
    cause: str
    attempt: int
    due_us: int
    """The row's run_at before the launch."""
    scheduled_us: int
    started_us: int
    finished_us: int
    skipped_slots: int = 0
    pid: int | None = None
    rescheduled: bool = False
    """The job was given a new schedule during the run, and that schedule must stand."""
    stopped: str | None = None
    """Who called stop_job()."""
    period: Period | None = None
    waiting_retries: int = 0
    """Of earlier occurrences. Counted only for a recurring job that takes its retries from its channel."""

    @classmethod
    def without_lease(cls, row: QueueRow, run_id: int, scheduled_us: int, now_us: int) -> "EndedRun":
        return cls(
            row, run_id, row.channel, row.cause, row.attempt, row.run_at_us, scheduled_us, now_us, now_us
        )


class Suspect(NamedTuple):
    """A lease that is overdue, is being ended, or has lost its claimer."""

    run_id: int
    ending: str | None
    ending_detail: str | None
    outcome: str | None
    claimer_alive: bool
    worker_alive: bool
    """Of the run's session, which pgrelay.lease calls worker_pid."""
    overdue: bool
    timeout_seconds: float | None
    orphaned_seconds: float | None
    row_exists: bool
    how_it_ended: str
    """What pgrelay._how_it_ended() says. It counts only if the lease is dead."""
    said: str | None = None
    """JSON: the notices and context that its Processor reported when it lost the run."""
    committed_us: int | None = None
    is_out_of_reach: bool = False
    """Its session is on another server, and no Processor could look there, or this database is a copy."""

    @property
    def is_dead(self) -> bool:
        return not self.claimer_alive and not self.worker_alive


class Crashed(NamedTuple):
    """A run that went down with the server."""

    run_id: int
    interruptions: int
    """Before this one."""
    waited_seconds: float
    repeat_in_progress: bool
    """Some run that was cut short has been launched again since, and has not ended."""


class Stranded(NamedTuple):
    """A waiting row that was made or last run at a time that is now in the future."""

    row: QueueRow
    touched_us: int
    ran_early: bool
    """Its last run began while the clock was ahead."""
