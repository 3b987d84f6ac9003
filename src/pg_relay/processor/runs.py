"""Runs under a lease, from launch to report."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from pg_relay.processor.attempt import RECORDED, UNSTARTED, Attempt
from pg_relay.processor.context import Context
from pg_relay.processor.executors.registry import Executor
from pg_relay.processor.postgres.connecting import Server
from pg_relay.processor.postgres.session import Session
from pg_relay.processor.step_pace import StepPace
from pg_relay_server.dispatch.policy.lines import Entry
from pg_relay_server.dispatch.policy.sessions import urgent_runs
from pg_relay_server.dispatch.policy.sweeps import BUILT_IN
from pg_relay_server.dispatch.policy.turns import WORKFLOW
from pg_relay_server.dispatch.protocol import DELIVERY, POOLED, Report, Result, Run

MAX_PREFETCH = 32
STEP_PREFETCH = 96
"""More for steps, which get few sessions. A poll's own statements cost as much as eight tasks."""
EARLY_PREFETCH = 128
"""For a claim that is made ahead of a burst, when no session is kept waiting for it."""
# A session with prefetched runs reports every REPORT_SECONDS, and gives back those that have not started
# after QUEUE_SECONDS.
REPORT_SECONDS, QUEUE_SECONDS = 0.3, 1.0
QUICK_RUNS_BEFORE_PREFETCH = 4
QUICK_SECONDS = 0.05
# A delivery's result waits for others of its channel, so that one poll reports several. With more than
# MANY_DELIVERIES in flight it waits up to GATHER_SECONDS. With fewer, it waits until none has ended for
# BRIEF_GATHER_SECONDS, which halves the polls that eight threads need.
MANY_DELIVERIES = 16
GATHER_SECONDS, BRIEF_GATHER_SECONDS = 0.02, 0.002

_SUCCEEDED = ("ok", RECORDED.status)
_Ended = list[tuple[Attempt, Result]]


class Runs:
    """While jobs are quick, a poll costs more than a run, so each session is given a queue of several.

    Each has its own lease, which names that session. If one is slow or fails, those behind it are given back.
    Results are kept for a moment, so that one poll reports many. A burst of 1,000 jobs takes 179 ms with
    this prefetching, and 805 without.
    """

    def __init__(self, context: Context, executors: Mapping[str, Executor]) -> None:
        self._context = context
        self._executors = executors
        self._quick_in_a_row = 0
        self._gathering: asyncio.TimerHandle | None = None
        self._gathered: Counter[Entry] = Counter()
        """Deliveries that have ended, and keep their slots until their results are sent."""
        self._last_chances = 0
        self.active: dict[int, Attempt] = {}
        self.step_pace = StepPace(context)

    @property
    def has_last_chance(self) -> bool:
        return self._last_chances > 0

    def prefetch(self, entries: Iterable[Entry]) -> int:
        if self._quick_in_a_row < QUICK_RUNS_BEFORE_PREFETCH:
            return 1
        return STEP_PREFETCH if all(each.share.source.kind == WORKFLOW for each in entries) else MAX_PREFETCH

    def launch(self, runs: list[Run], entry: Entry, server: Server, session: Session | None) -> None:
        """Starts runs that share one slot, and one session if they have any. They run one after another."""
        context, queue = self._context, deque[Attempt]()
        lane, source = entry.share
        is_urgent = urgent_runs(entry.share, 1, context.capacity.running[lane][source]) > 0
        context.capacity.take(entry.share)
        self._last_chances += runs[0].last_chance
        for run in runs:
            attempt = self.active[run.run_id] = Attempt(run, is_urgent, context, server, session)
            context.launched_us[run.run_id] = run.launched_us
            queue.append(attempt)
        context.spawn(self._work_through(queue, entry))

    def disown(self, run_ids: Sequence[int]) -> None:
        """These runs have no lease. Each is ended where it can be, and its result is dropped."""
        for run_id in run_ids:
            self._context.launched_us.pop(run_id, None)
            if attempt := self.active.pop(run_id, None):
                attempt.abort("lost", "the server has no lease for it")

    async def _work_through(self, queue: deque[Attempt], entry: Entry) -> None:
        context, first = self._context, queue[0].run
        login = queue[0].session if first.login else None
        is_awaited = len(queue) > 1 or login is not None  # Other jobs may be waiting for this session.
        seconds = 0.0
        ended: _Ended = []
        give_back = partial(self._give_back, ended, queue, entry)
        report_at = time.monotonic() + REPORT_SECONDS
        give_back_at = time.monotonic() + QUEUE_SECONDS
        while queue:
            attempt = queue.popleft()
            run, started = attempt.run, time.monotonic()
            if login:
                context.logins.note_pace(login, seconds, QUICK_SECONDS)
            timer = self._give_back_if_slow(attempt, started, give_back) if is_awaited else None
            self.step_pace.began(entry, attempt)
            result = await attempt.perform(self._executors[run.action_type].execute)
            if timer:
                timer.cancel()
            seconds = time.monotonic() - started
            is_quick = seconds - attempt.poll_seconds < QUICK_SECONDS
            self._quick_in_a_row = self._quick_in_a_row + 1 if is_quick else 0
            self.step_pace.ended(entry, attempt)
            ended.append((attempt, result))
            context.counters.run_ended(run, result, seconds)
            if queue and (result.status not in _SUCCEEDED or time.monotonic() > give_back_at):
                give_back()
            elif not queue or time.monotonic() > report_at:
                self._report(ended, entry)
                report_at = time.monotonic() + REPORT_SECONDS

        if first.login and attempt.session:
            context.logins.note_pace(attempt.session, seconds, QUICK_SECONDS)
        if result.status in _SUCCEEDED and seconds < QUICK_SECONDS:
            context.lines.run_was_quick(entry, time.monotonic())
        self._last_chances -= first.last_chance
        self._release_session(attempt, result)
        self._gather(entry)

    def _give_back_if_slow(
        self, attempt: Attempt, started: float, give_back: Callable[[], None]
    ) -> asyncio.TimerHandle:
        """Gives back the runs queued behind this one, once it has taken QUICK_SECONDS.

        On another server a run first waits for a poll to attach it. That time does not count, since giving
        runs back would only add to the polls.
        """

        def look() -> None:
            if attempt.over:
                return
            if attempt.poll_seconds and time.monotonic() - started - attempt.poll_seconds < QUICK_SECONDS:
                self._give_back_if_slow(attempt, started, give_back)
            else:
                give_back()

        return asyncio.get_running_loop().call_later(QUICK_SECONDS, look)

    def _give_back(self, ended: _Ended, queue: deque[Attempt], entry: Entry) -> None:
        self._quick_in_a_row = 0
        ended += [(attempt, UNSTARTED) for attempt in queue]
        queue.clear()
        self._report(ended, entry)

    def _report(self, ended: _Ended, entry: Entry) -> None:
        """Moves all of `ended` to the outbox."""
        context = self._context
        for attempt, result in ended:
            run, session = attempt.run, attempt.session
            attempt.over = True
            if self.active.get(run.run_id) is not attempt:  # It has been disowned.
                continue
            del self.active[run.run_id]
            if result is RECORDED:
                del context.launched_us[run.run_id]
            else:
                context.outbox.reports.append(Report(run.run_id, result, session.pid if session else None))
            if result.status not in _SUCCEEDED:  # Its row may go back to where it stood.
                context.lines.look_again(entry.line, (run.due_us, 0))
        ended.clear()
        if entry.share.lane != DELIVERY:
            context.want_poll()

    def _gather(self, entry: Entry) -> None:
        """Frees the slot of a run that has ended: at once, unless its channel has other deliveries in flight.

        Many wait until half have ended, so that one poll replaces them while the other half are in flight.
        """
        self._gathered[entry] += 1
        share, ended = entry.share, self._gathered[entry]
        on_their_way = self._context.capacity.running[share.lane][share.source] - ended
        are_many = ended + on_their_way > MANY_DELIVERIES
        if share.lane != DELIVERY or on_their_way <= (ended if are_many else 0):
            self._free_slots()
        elif self._gathering is None or not are_many:
            if self._gathering:
                self._gathering.cancel()
            seconds = GATHER_SECONDS if are_many else BRIEF_GATHER_SECONDS
            self._gathering = asyncio.get_running_loop().call_later(seconds, self._free_slots)

    def _free_slots(self) -> None:
        """The poll that reports a run also looks at its line, where its end may have freed or added a row."""
        context = self._context
        if self._gathering:
            self._gathering.cancel()
            self._gathering = None
        for entry, slots in self._gathered.items():
            context.capacity.release(entry.share, slots)
            context.lines.run_ended(entry.line)
            context.lines.look_again(entry.line)
            # Other lines may now be due: --once must be sure, a job may have queued a retry or a message
            # with no poll to say so, and another line may have been waiting for this run's key.
            if context.config.once or entry.line.source or context.lines.has_blocked(besides=entry.line):
                context.sweeps.hurry([entry.line.channel, *BUILT_IN])
        self._gathered.clear()
        context.want_poll()

    def _release_session(self, attempt: Attempt, result: Result) -> None:
        session = attempt.session
        if session is None:
            return
        session.used_at = time.monotonic()
        if attempt.run.session_kind is None or result is UNSTARTED or attempt.aborted:
            session.close()
        elif result is RECORDED and session.kind == POOLED:
            self._context.pool.put(session)
        elif not session.closed:
            # It is on the lease until a poll has reported the run, and that poll can give it the next.
            self._context.outbox.sessions[attempt.run.run_id] = session
