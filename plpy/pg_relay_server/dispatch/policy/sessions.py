"""Which session runs each row, and which sessions are worth opening ahead of a burst."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from pg_relay_server.dispatch.policy.capacity import Share
from pg_relay_server.dispatch.policy.rows import ADHOC, Launch, Start
from pg_relay_server.dispatch.protocol import (
    INLINE,
    POOLED,
    SQL_ACTION_TYPES,
    Backend,
    Burst,
    Run,
    SessionKind,
    Want,
)

# A timeout counts from the claim, so only one that dwarfs the wait behind other runs may be prefetched.
MIN_PREFETCH_TIMEOUT_SECONDS = 10
# Runs that are not urgent leave this many pooled sessions idle. If they had all, on a full server every short
# job would have to log in, and would be 50 to 100 ms late.
KEPT_FOR_URGENT = 1
# A login is made ahead of time for each so many jobs of one kind that are due together.
JOBS_FOR_A_LOGIN = 16
# Quick jobs are bound by CPU and WAL, where more sessions than this only contend.
LOGINS_FOR_A_BURST = 8
# A claim takes about this long for each job, during which no session has anything to do.
CLAIM_US = 200
# So a large claim starts that much early, within these bounds.
MIN_LEAD_US, MAX_LEAD_US = 10_000, 200_000
# Bursts are looked for once a second, so this leaves at least a second in which to open sessions.
FORESIGHT_US = 2_000_000


class IdleSessions:
    """The sessions that a poll has offered, and that its claim has not used yet."""

    def __init__(
        self, sessions: Iterable[Backend] = (), prefetch: int = 1, quick_roles: Collection[str] = ()
    ) -> None:
        self._by_kind: defaultdict[SessionKind | None, list[Backend]] = defaultdict(list)
        for session in sessions:
            self._by_kind[session.kind].append(session)
        self._prefetch = prefetch
        self._quick_roles = set(quick_roles)

    def roles_to_pass_over(self) -> list[str]:
        """Roles whose p_login jobs this claim leaves: a busy session will be free before one could log in."""
        return list(self._quick_roles - {kind.role for kind, idle in self._by_kind.items() if kind and idle})

    def rows_for(self, want: Want, slots: int) -> int:
        """How many rows of a line could be given to `slots` sessions."""
        if want.action_type not in SQL_ACTION_TYPES:
            return slots
        line = want.line
        logins = sum(len(idle) for kind, idle in self._by_kind.items() if kind != POOLED and line.source)
        pooled = 0 if line.channel == ADHOC and line.detached else len(self._by_kind[POOLED])
        return slots + min(slots, logins + pooled) * (self._prefetch - 1)

    def assign(self, ready: list[Start], slots: int, urgent: int | None = None) -> list[Start]:
        """Chooses up to `slots` of a line's rows, each with an idle session of its kind if there is one.

        Further rows are prefetched: queued behind those on the same sessions. The rest are left out.
        `urgent` is the Want's.
        """
        assigned: list[Start] = []
        takers: defaultdict[SessionKind | None, list[Backend]] = defaultdict(list)  # Open to prefetching.
        queued: Counter[SessionKind | None] = Counter()
        for start in ready:
            kind = start.session_kind
            idle, sharing = self._by_kind[kind], takers[kind] if start.may_prefetch else []
            spares_a_login = bool(kind and sharing and not idle and kind.role in self._quick_roles)
            is_urgent = urgent is None or len(assigned) < urgent
            kept = KEPT_FOR_URGENT if kind == POOLED and not is_urgent else 0
            if slots and not spares_a_login:
                slots -= 1
                assigned.append(start._replace(session=idle.pop()) if len(idle) > kept else start)
                if session := assigned[-1].session:
                    sharing.append(session)
            elif spares_a_login or queued[kind] < len(sharing) * (self._prefetch - 1):
                assigned.append(start._replace(session=sharing[queued[kind] % len(sharing)], prefetched=True))
                queued[kind] += 1
        return assigned


def urgent_runs(share: Share, slots: int, others: int) -> int:
    """How many runs in these slots may have the last idle session, or borrow a connection on a full server.

    Those of the inline lane may. In any other, only the first of an admin's source with no `others` in it.
    """
    return slots if share.lane == INLINE else int(share.source.by_admin and not others)


def can_wait(run: Run) -> bool:
    """Whether its timeout leaves time to be queued behind other runs."""
    return run.timeout_seconds is None or run.timeout_seconds >= MIN_PREFETCH_TIMEOUT_SECONDS


def start_of(launch: Launch) -> Start:
    candidate = launch.candidate
    row, run = candidate.row, candidate.run
    kind = None if candidate.refusal else run.session_kind
    # Two more kinds of run are never prefetched. The repeat of an interrupted run may be what crashes the
    # server, and the blame must be clear. A run in another database leaves no commit mark, by which recovery
    # tells how far a session has got. (On another server, the lease shows that.)
    is_unmarked = run.database is not None and run.server is None
    is_alone = kind is None or row.refire or is_unmarked or not can_wait(run)
    # A user's job could be slow on purpose, so pooled sessions prefetch only events and admins' short work.
    is_trusted = (not run.detached or row.kind == "task") and (candidate.by_admin or run.job_name is None)
    return Start(row.id, run.run_id, kind, not is_alone and (kind != POOLED or is_trusted), launch)


def pooled_for(bursts: Sequence[Burst]) -> int:
    """How many pooled sessions the largest burst could use."""
    return max((burst.jobs for burst in bursts if (burst.kind, burst.lane) == (POOLED, INLINE)), default=0)


def logins_for(bursts: Sequence[Burst], free: Mapping[str, int]) -> list[SessionKind]:
    """The sessions to log in ahead of the first large burst. A small one's jobs log in as they start."""
    large = [burst for burst in bursts if burst.kind != POOLED and burst.jobs >= JOBS_FOR_A_LOGIN]
    first_us = min((burst.due_us for burst in large), default=None)
    first = [burst for burst in large if burst.due_us == first_us]
    wanted = []
    for burst in first:
        share = min(LOGINS_FOR_A_BURST, free.get(burst.lane, 0)) // len(first)
        wanted += [burst.kind] * min(burst.jobs // JOBS_FOR_A_LOGIN, max(share, 1))
    return wanted


def early_claim(bursts: Sequence[Burst]) -> tuple[int, int] | None:
    """When the first large burst is due, and how long before that to start claiming it."""
    jobs: Counter[int] = Counter()
    for burst in bursts:
        jobs[burst.due_us] += burst.jobs
    due_us = min((at_us for at_us, count in jobs.items() if count * CLAIM_US >= MIN_LEAD_US), default=None)
    return None if due_us is None else (due_us, min(jobs[due_us] * CLAIM_US, MAX_LEAD_US))
