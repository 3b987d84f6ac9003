"""What a Processor and pgrelay._poll() say to each other. Both sides import this, and `wire` to encode it."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

VERSION = 3
"""pgrelay._require_protocol() refuses any other. Raise both in each release that changes a message."""

INLINE, DETACHED, DELIVERY, WORKFLOW_ROWS = "inline", "detached", "delivery", "workflow rows"
"""The lanes. A delivery is a run that takes no session. A workflow's own rows are served inside the poll."""

SQL_ACTION_TYPES = ("adhoc", "sql", "health")
"""Their runs need a session."""
SESSION_LANE_TYPES = (*SQL_ACTION_TYPES, "command")
"""Their runs take a slot of the inline or the detached lane. A command's session only holds its lease."""
BASIC_ABILITIES = (*SQL_ACTION_TYPES, "notify")
"""What a claimer is taken to be able to run if it does not say."""


Position = tuple[int, int]
"""A place in a line: a run_at in epoch microseconds, and an id."""
START: Position = (-(2**63), 0)


class Line(NamedTuple):
    """The key of a line: waiting rows that start oldest first. See _waits_in() in common/rows.sql."""

    channel: str
    track: str
    detached: bool = False
    source: str = ""
    """Empty when the source is the channel itself."""

    @property
    def server(self) -> str | None:
        """The other server that its rows run on."""
        return self.source.partition(":")[0].partition("@")[2] or None


class SessionKind(NamedTuple):
    """How a session has logged in. Runs of one kind can follow one another on it."""

    role: str | None = None
    database: str | None = None
    role_defaults: bool = False
    server: str | None = None


POOLED = SessionKind()
"""As pgrelay, to the Processor's own database."""


class Backend(NamedTuple):
    """An idle session, as a poll offers it."""

    pid: int
    """On another server, a negative number of the Processor's choosing, since pids would clash."""
    started_us: int
    kind: SessionKind = POOLED


class Target(NamedTuple):
    """How another server is registered."""

    dsn: str
    registered_by: str


class RemoteBackend(NamedTuple):
    """The backend that executes a run on another server."""

    server: str
    role: str
    pid: int
    started_us: int
    history: str
    """That server's system identifier and timeline. In any other, pid and xact_id mean nothing."""
    xact_id: str | None = None
    database: str | None = None
    """None if it is the DSN's."""


class Lookup(NamedTuple):
    """Asks a Processor to look for a lease's backend on another server."""

    run_id: int
    backend: RemoteBackend
    target: Target | None
    """None if the server has been dropped."""
    is_lost: bool
    """No result is expected from the run's own Processor."""
    must_end: bool


class Sighting(NamedTuple):
    """What a Processor has learnt of such a backend: see store/remote.py."""

    run_id: int
    backend: RemoteBackend
    """The facts count only if the lease still names this backend and this transaction."""
    facts: dict[str, Any]


class Result(NamedTuple):
    """How a run ended.

    Its status is one of the audit log's, or one of these:

    unstarted   it never began, so the row goes back as it was
    postponed   it asked to run again after retry_after_seconds, as the same attempt
    lost        the session's connection is gone, and its SQL may still be executing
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
    output: str | None = None
    """What a task returned, as JSON. A handle may wait for it, so it is audited whatever p_log says."""


OK = Result("ok")
FAILED_CHECK = "RL020"
"""The SQLSTATE of a run that p_fail_on_rows has failed."""
MAX_POSTPONE_SECONDS = 366 * 86400
MAX_OUTPUT_BYTES = 1024 * 1024


@lru_cache(maxsize=1)  # Most tasks return None, and making a Result takes 1 µs.
def success(output: str | None) -> Result:
    return OK if output is None else Result("ok", output=output)


class Report(NamedTuple):
    """Tells the database how a leased run ended."""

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
    """A session that was opened for a run after its claim, and is to be put on its lease."""

    run_id: int
    pid: int
    xact_id: str | None = None
    """In another database, the open transaction in which the run will take effect."""
    remote: RemoteBackend | None = None
    """On another server, this goes on the lease instead."""


class Sweep(NamedTuple):
    """Asks for the Head of each line past `after`, as many as one step reads."""

    channels: Sequence[str] | None = None
    """With None, the lines of every channel."""
    after: Line | None = None


class Head(NamedTuple):
    """The first row of a line that the claimer may take from, and what it must know of the channel."""

    line: Line
    run_at_us: int
    action_type: str
    is_batch: bool = False
    priority: int = 0
    needs_guards: bool = False


class Swept(NamedTuple):
    heads: Sequence[Head]
    last: Line | None
    """Where the next step goes on. None at the end."""
    cost_us: int
    met_dead_rows: bool


class KeySearch(NamedTuple):
    """How far the search for a free key has got, behind the front of a keyed line."""

    key_hash: int
    run_at_us: int
    row_id: int


class Want(NamedTuple):
    """Asks for runs from one line, for slots that have been dealt to it."""

    line: Line
    action_type: str
    slots: int
    cursor: Position = START
    search: KeySearch | None = None
    front_only: bool = False
    """Not to search for free keys this time."""
    prefetches: bool = True
    is_brief: bool = False
    """Other sources have work too, so this workflow takes only a few rows."""
    urgent: int | None = None
    """How many of its runs may have the last idle session, if not all."""


class Front(NamedTuple):
    """The answer to a Want: what is left at the front of a line after a claim or a batch."""

    was_served: bool = False
    more: bool = False
    """Another claim, made at once, may find more."""
    blocked_by: str | None = None
    """Why due rows were left: the channel's "limit", its "rate", or "rows" that are running or locked."""
    cursor: Position | None = None
    next_us: int | None = None
    """When the line is next worth a claim, if nothing else happens."""
    search: KeySearch | None = None


class ClockWatch(NamedTuple):
    """What a claimer has seen of the server's clock. It gives each poll what the last one answered."""

    latest_us: int
    looks_left: int


class Poll(NamedTuple):
    processor_id: str
    abilities: Sequence[str] = BASIC_ABILITIES
    """It is given only rows that need nothing else: see pgrelay._channel_needs()."""
    last_resorts: Sequence[str] = ()
    """Abilities that it lacks settings for. If no live claimer has them, it takes such rows to fail them."""
    channels: Sequence[str] | None = None
    """If given, it sweeps and recovers no other channel."""

    reports: Sequence[Report] = ()
    notes: Sequence[Note] = ()
    lost_batches: Sequence[LostBatch] = ()
    attachments: Sequence[Attachment] = ()
    sightings: Sequence[Sighting] = ()
    launches: Sequence[tuple[int, int]] = ()
    """After a reconnection, the run_id and launched_us of each run that it has yet to report."""
    recover: bool = False
    """Whether to look for leases that have died or timed out."""
    running: Sequence[int] = ()
    clock: ClockWatch | None = None

    wants: Sequence[Want] = ()
    idle_sessions: Sequence[Backend] = ()
    prefetch: int = 1
    """How many quick runs one session may be given, to run one after another."""
    quick_roles: Sequence[str] = ()
    """Roles whose sessions are getting through their jobs in less time each than a login takes."""
    has_last_chance: bool = False
    """The claimer has a run in progress with last_chance set, and so may not be given another."""
    as_of_us: int | None = None
    """A burst's due_us. The claim is made as at that instant, and does not commit before it."""

    sweep: Sweep | None = None
    shows_steps: bool = False
    """To be shown the steps that its claims queue, which saves those a poll."""
    foresee: Sequence[Line] = ()
    """Lines of jobs that will soon be due, in which to look for a burst."""


# Settings that a reset does not undo. A custom one stays defined, temp_buffers is fixed by its first use, and
# functions stay parsed under standard_conforming_strings. A read-only run leaves no commit mark, which the
# runs that are queued behind it depend on.
_NEEDS_OWN_SESSION = re.compile(r"\.|temp_buffers|conforming_strings|read_only", re.IGNORECASE)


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
    subject: str | None = None
    """Of an alert's email, in place of its channel's."""
    want: int = 0
    """The index in Poll.wants of the line that it came from."""
    due_us: int = 0
    """Its row's run_at before the claim. If the row is put back, the line's cursor returns there."""
    launched_us: int = 0
    """With run_id it names this launch, even after a failover has handed the id out again."""
    last_chance: bool = False
    """One more interruption would fail it."""
    session_pid: int | None = None
    """The idle session that is on its lease already."""
    period: Sequence[str] | None = None
    """Its start and its end."""
    accepted: Sequence[str] | None = None
    """The recipients who have this email from an earlier attempt."""
    on_rows: str | None = None
    """The action type of its p_on_rows channel."""
    fail_on_rows: bool = False
    attachment: dict[str, str] | None = None
    """Of a report's email, whose payload is the CSV: its `filename`, and the `body` to go with it."""
    window_ends_at: str | None = None
    server: str | None = None
    target: Sequence[str] | None = None
    """The fields of its Target."""
    settles_there: bool = False
    """For p_settle, it waits on its own server for transactions that began before its period ended."""
    step_settings: dict[str, str] | None = None
    """For a step in another database, where our functions are missing: their answers, as settings."""
    ends_session: bool = False
    """No other run is likely to want its session, as it is one of a step's many databases."""
    returns_answer: bool = False
    """It is a step's condition or list, and runs elsewhere: the value that it selects is its output."""

    @property
    def is_elsewhere(self) -> bool:
        """It runs in a database that need not have our functions."""
        return self.database is not None or self.server is not None

    @property
    def login_kind(self) -> SessionKind:
        role = self.run_as if self.login else None
        return SessionKind(role, self.database, self.role_defaults, self.server)

    @property
    def session_kind(self) -> SessionKind | None:
        """None if it needs no session, or one of its own."""
        is_alone = self.ends_session or any(map(_NEEDS_OWN_SESSION.search, self.settings or ()))
        return self.login_kind if self.action_type in SQL_ACTION_TYPES and not is_alone else None

    @property
    def period_settings(self) -> dict[str, str]:
        return dict(zip(("pgrelay.period_from", "pgrelay.period_to"), self.period or (), strict=False))


class Burst(NamedTuple):
    """Jobs that will be due at one instant, and that the same sessions could run."""

    due_us: int
    lane: str
    kind: SessionKind
    jobs: int
    target: Target | None = None


class Answer(NamedTuple):
    now_us: int
    runs: Sequence[Run] = ()
    """Those of one session are in the order in which it must run them."""
    fronts: Sequence[Front] = ()
    """One for each want."""
    as_of_us: int | None = None
    """The instant of an early claim."""
    swept: Swept | None = None
    steps: Sequence[Head] = ()
    may_have_queued: bool = False
    """The poll may have put rows in other lines: retries, notifications, steps or interrupted runs."""
    bursts: Sequence[Burst] = ()

    clock: ClockWatch | None = None
    disowned: Sequence[int] = ()
    """The poll's launches that this server has no lease for. Their results must not be reported."""
    recover_seconds: float | None = None
    """How soon to look at leases again, if sooner than usual."""
    dying: int = 0
    """Sessions that have been told to end and still exist."""
    deferred: Sequence[int] = ()
    """Runs to report again, because another transaction had their leases locked."""
    endings: Sequence[tuple[int, str]] = ()
    """Why each run that was reported lost or shut down really ended."""
    attached: Sequence[int] = ()
    to_abort: Sequence[int] = ()
    """Runs that the database has ended, or whose sessions it has found gone."""
    lookups: Sequence[Lookup] = ()
