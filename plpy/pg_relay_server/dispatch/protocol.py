"""What a Processor and pgrelay._poll() say to each other, as JSON. Both sides import this module."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

VERSION = 3
"""pgrelay._require_protocol() refuses any other. Raise both in each release that changes this module."""

INLINE, DETACHED, DELIVERY = "inline", "detached", "delivery"
"""The lanes. A claimer that has the last uses it for every run that needs no worker."""

SQL_ACTION_TYPES = ("adhoc", "sql", "health")
"""Their runs need a worker."""
BASIC_ABILITIES = (*SQL_ACTION_TYPES, "notify")
"""What a claimer is taken to be able to run if it does not say."""


class SessionKind(NamedTuple):
    """How a worker has logged in. Runs of one kind can follow one another on it."""

    role: str | None = None
    database: str | None = None
    role_defaults: bool = False


POOLED = SessionKind()
"""As pgrelay, to the Processor's own database."""


class Backend(NamedTuple):
    pid: int
    started_us: int
    kind: SessionKind = POOLED


class Result(NamedTuple):
    """How a run ended.

    Its status is one of the audit log's, or one of these:

    unstarted   it never began, so the row goes back as it was
    postponed   it asked to run again after retry_after_seconds, as the same attempt
    lost        the worker's connection is gone, and its SQL may still be executing
    shutdown    the same, because the Processor is stopping
    timeout     the same, because the Processor's own timer ran out
    """

    status: str
    message: str | None = None
    sqlstate: str | None = None
    detail: str | None = None
    hint: str | None = None
    command_tag: str | None = None
    notices: list[str] | None = None
    final: bool = False
    """An error that no retry could mend."""
    retry_after_seconds: float | None = None
    """If the error is retried, the least that the retry must wait."""
    context: str | None = None
    returned_rows: int | None = None
    """Of a job's last statement. -1 if it is not one that returns rows."""
    committed: bool = False
    """An error although its SQL took effect, so that its period is covered."""
    holds_channel: bool = False
    """All else on the run's channel must wait for retry_after_seconds too."""
    receipt: dict[str, Any] | None = None
    """Of an email that reached only some of its recipients: a row of pgrelay._email_receipt."""


OK = Result("ok")
MAX_POSTPONE_SECONDS = 366 * 86400


class Report(NamedTuple):
    run_id: int
    result: Result = OK
    pid: int | None = None


class Note(NamedTuple):
    """Notices, which only the Processor sees, of a run that was audited in its own transaction."""

    run_id: int
    notices: list[str] | None = None
    warning: str | None = None


class LostBatch(NamedTuple):
    """A batch that was rolled back, or whose answer never came."""

    ids: list[int]
    started_us: int
    timeout_seconds: float
    pid: int
    result: Result


class Attachment(NamedTuple):
    """A worker that was opened for a run after its claim, and is to be put on its lease."""

    run_id: int
    pid: int
    xact_id: str | None = None
    """In another database, the open transaction in which the run will take effect."""


class Sweep(NamedTuple):
    """What pgrelay._sweep_lines() found."""

    heads: Sequence[tuple[str, str, int]]
    """The channel, the track and the first run_at of each line with rows waiting."""
    began_us: int
    ended_us: int


class Poll(NamedTuple):
    processor_id: str
    free: Mapping[str, int]
    """Free workers, by lane."""
    reserve: Mapping[str, int] = {}
    busy: Mapping[str, int] = {}
    """Workers in use, by source."""
    shared: Mapping[str, int] = {}
    """By lane, how many more workers all sources together may have."""
    channels: Sequence[str] | None = None
    """If given, it is offered rows of no other channel."""
    abilities: Sequence[str] = BASIC_ABILITIES
    """It is given only rows that need nothing else: see pgrelay._channel_needs() and _job_needs()."""
    last_resorts: Sequence[str] = ()
    """Abilities that it lacks settings for. It takes such rows, to fail them, if no live claimer can."""
    idle_workers: Sequence[Backend] = ()
    prefetch: int = 1
    """How many quick runs one worker may be given, to run one after another."""
    quick_roles: Sequence[str] = ()
    """Roles whose sessions are getting through their jobs in less time each than a login takes."""
    as_of_us: int | None = None
    """An Answer's burst_us. The claim is made as at that instant, and does not commit before it."""
    hints: Sequence[str] = ()
    """Channels that have been named in a wake-up since the last poll."""
    swept: Sweep | None = None
    thorough: bool = False
    """An answer with nothing to run must mean that nothing can, whatever that costs."""
    recover: bool = False
    """Whether to look for leases that have died or timed out."""
    running: Sequence[int] = ()
    reports: Sequence[Report] = ()
    notes: Sequence[Note] = ()
    lost_batches: Sequence[LostBatch] = ()
    attachments: Sequence[Attachment] = ()


class Run(NamedTuple):
    """A leased run, and all that is needed to execute it. Never log one: it holds the payload."""

    run_id: int
    queue_id: int
    channel: str
    action_type: str
    attempt: int
    scheduled_for: str = ""
    job_name: str | None = None
    action: str | None = None
    payload: str | None = None
    detached: bool = False
    timeout_seconds: float | None = None
    run_as: str | None = None
    login: bool = False
    database: str | None = None
    settings: dict[str, Any] | None = None
    atomic: bool = False
    role_defaults: bool = False
    message_key: str = ""
    """The same on every attempt, so that a receiver can tell a repeat."""
    lane: str = INLINE
    subject: str | None = None
    """Of an alert's email, in place of its channel's."""
    source: str | None = None
    worker_pid: int | None = None
    """The idle worker that is on its lease already."""
    period: Sequence[str] | None = None
    """Its start and its end."""
    accepted: Sequence[str] | None = None
    """The recipients who have this email from an earlier attempt."""

    @property
    def login_kind(self) -> SessionKind:
        role = self.run_as if self.login else None
        return SessionKind(role, self.database, self.role_defaults)

    @property
    def session_kind(self) -> SessionKind | None:
        """None if it needs no worker, or one of its own: some settings last as long as the session."""
        return self.login_kind if self.action_type in SQL_ACTION_TYPES and self.settings is None else None

    @property
    def period_settings(self) -> dict[str, str]:
        return dict(zip(("pgrelay.period_from", "pgrelay.period_to"), self.period or (), strict=False))


class Answer(NamedTuple):
    runs: Sequence[Run] = ()
    """Those of one worker are in the order in which it must run them."""
    batch_channels: Sequence[str] = ()
    """Channels with due events, for the Processor to run in batches."""
    again: bool = False
    """Another poll, made at once, may find more."""
    waiting: bool = False
    """Something that needs a lease was due, so a worker that comes free is worth a poll."""
    throttled: bool = False
    """Due rows are held back by a rate limit, which will let more start within a minute."""
    next_due_seconds: float | None = None
    workers_wanted: int = 0
    """How many idle workers the jobs of the next two seconds could use at one instant."""
    logins_wanted: Sequence[SessionKind] = ()
    """Sessions of other kinds that they could use, one entry for each."""
    burst_us: int | None = None
    """When so many jobs will be due that claiming them is worth starting early."""
    burst_seconds: float = 0
    """How soon to start."""
    sweep_seconds: float | None = None
    """If dead rows make sweeps too slow for a poll, how soon to make one on a worker."""
    recover_seconds: float | None = None
    """How soon to look at leases again, if sooner than usual."""
    dying: int = 0
    """Workers that have been told to end and still exist."""
    deferred: Sequence[int] = ()
    """Runs to report again, because another transaction had their leases locked."""
    endings: Sequence[tuple[int, str]] = ()
    """Why each run that was reported lost or shut down really ended."""
    attached: Sequence[int] = ()
    to_abort: Sequence[int] = ()
    """Runs that the database has ended, or whose workers it has found gone."""


_Message = TypeVar("_Message", bound=NamedTuple)
_CONTAINERS = (tuple, list)


def read(kind: type[_Message], fields: Mapping[str, Any], /, **parts: object) -> _Message:
    """A message from its JSON object. `parts` are fields that the caller has read already."""
    return kind._make(_picker(kind._fields)({**kind._field_defaults, **fields, **parts}))


@cache
def _picker(names: tuple[str, ...]) -> Callable[[Mapping[str, Any]], Any]:
    return itemgetter(*names)


def write(value: Any) -> Any:
    """A message as plain lists and dictionaries, without the fields that are None or OK by default."""
    if not isinstance(value, _CONTAINERS):
        return value
    defaults = getattr(value, "_field_defaults", None)
    if defaults is None:
        return [write(item) for item in value]
    return {
        name: write(field) if isinstance(field, _CONTAINERS) else field
        for name, field in zip(value._fields, value, strict=True)  # type: ignore[union-attr]
        if (field is not None and field is not OK) or name not in defaults
    }


def read_poll(fields: Mapping[str, Any]) -> Poll:
    def each(name: str) -> list[dict[str, Any]]:
        return list(fields.get(name, ()))

    return read(
        Poll,
        fields,
        swept=read(Sweep, fields["swept"]) if "swept" in fields else None,
        idle_workers=[
            read(Backend, item, kind=read(SessionKind, item.get("kind", {}))) for item in each("idle_workers")
        ],
        reports=[
            read(Report, item, result=read(Result, item["result"]) if "result" in item else OK)
            for item in each("reports")
        ],
        notes=[read(Note, item) for item in each("notes")],
        lost_batches=[
            read(LostBatch, item, result=read(Result, item["result"])) for item in each("lost_batches")
        ],
        attachments=[read(Attachment, item) for item in each("attachments")],
    )


def read_answer(fields: Mapping[str, Any]) -> Answer:
    logins = [read(SessionKind, item) for item in fields.get("logins_wanted", ())]
    return read(Answer, fields, runs=[read(Run, item) for item in fields["runs"]], logins_wanted=logins)
