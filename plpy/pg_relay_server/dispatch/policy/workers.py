"""Which worker runs each launch, and which workers are worth opening ahead of a burst."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from pg_relay_server.dispatch.policy.fairness import Capacity
from pg_relay_server.dispatch.policy.rows import ADHOC, Candidate, Launch, Line
from pg_relay_server.dispatch.protocol import DETACHED, INLINE, POOLED, Backend, SessionKind

# A timeout counts from the claim, so only one that dwarfs the wait behind other runs may be prefetched.
MIN_PREFETCH_TIMEOUT_SECONDS = 10
# A login is made ahead of time for each so many jobs of one kind that are due together.
JOBS_FOR_A_LOGIN = 16
# Quick jobs are bound by CPU and WAL, where more sessions than this only contend.
LOGINS_FOR_A_BURST = 8
# A claim takes about this long for each job, during which no worker has anything to do.
CLAIM_US = 200
# So a large claim starts that much early, within these bounds.
MIN_LEAD_US, MAX_LEAD_US = 10_000, 200_000


class IdleWorkers:
    """Those that a poll has offered, and that its claim has not used yet."""

    def __init__(
        self, workers: Iterable[Backend] = (), prefetch: int = 1, quick_roles: Collection[str] = ()
    ) -> None:
        self._by_kind: defaultdict[SessionKind | None, list[Backend]] = defaultdict(list)
        for worker in workers:
            self._by_kind[worker.kind].append(worker)
        self._prefetch = prefetch
        self._quick_roles = set(quick_roles)

    def roles_to_pass_over(self) -> list[str]:
        """Their busy sessions will be back for more jobs sooner than another could log in."""
        return list(self._quick_roles - {kind.role for kind, idle in self._by_kind.items() if kind and idle})

    def rows_for(self, line: Line, slots: int) -> int:
        """How many rows of a line could be given to `slots` workers."""
        if not line.allows_prefetch:
            return slots
        logins = sum(len(idle) for kind, idle in self._by_kind.items() if kind != POOLED and line.is_adhoc)
        pooled = 0 if line.key == (ADHOC, DETACHED) else len(self._by_kind[POOLED])
        return slots + min(slots, logins + pooled) * (self._prefetch - 1)

    def assign(self, ready: list[Launch], capacity: Capacity, slots: int) -> list[Launch]:
        """Up to `slots` for which there is capacity, and those that can wait behind them on their workers."""
        assigned: list[Launch] = []
        takers: defaultdict[object, list[Backend]] = defaultdict(list)  # Workers that may be given more.
        queued: Counter[object] = Counter()
        for launch in ready:
            candidate = launch.candidate
            kind = None if candidate.refusal else candidate.run.session_kind
            # A step can ask for the input of any run that its worker has, so those have one owner.
            owner = candidate.row.is_step and (candidate.row.owner, candidate.by_admin)
            group = (kind, launch.source, owner) if kind and _may_share_worker(candidate, kind) else None
            idle, sharing = self._by_kind[kind], takers[group]
            spares_a_login = bool(kind and sharing and not idle and kind.role in self._quick_roles)
            if slots and not spares_a_login and capacity.take(candidate.run.lane, launch.source):
                slots -= 1
                assigned.append(launch._replace(worker=idle.pop()) if idle else launch)
                if group and (worker := assigned[-1].worker):
                    sharing.append(worker)
            elif spares_a_login or queued[group] < len(sharing) * (self._prefetch - 1):
                assigned.append(
                    launch._replace(worker=sharing[queued[group] % len(sharing)], prefetched=True)
                )
                queued[group] += 1
        return assigned


def _may_share_worker(candidate: Candidate, kind: SessionKind) -> bool:
    """Not after an interruption: if a run keeps crashing the server, no other may share the blame.

    Nor in another database, where no commit mark could show how far the worker has got.
    """
    run = candidate.run
    is_hurried = run.timeout_seconds is not None and run.timeout_seconds < MIN_PREFETCH_TIMEOUT_SECONDS
    if candidate.row.refire or is_hurried or kind.database:
        return False
    can_wait = not run.detached or candidate.row.is_step
    return kind != POOLED or (can_wait and (candidate.by_admin or run.job_name is None))


class Burst(NamedTuple):
    """Jobs that will be due at one instant, and that the same sessions could run."""

    due_us: int
    lane: str
    kind: SessionKind
    jobs: int


def pooled_for(bursts: Sequence[Burst]) -> int:
    return max((burst.jobs for burst in bursts if (burst.kind, burst.lane) == (POOLED, INLINE)), default=0)


def logins_for(bursts: Sequence[Burst], free: Mapping[str, int]) -> list[SessionKind]:
    """One entry for each session. A few jobs get none, and log in when they start."""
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
