"""One poll: deal the free slots among the due lines, tell and ask the database, and act on its answer."""

import asyncio
import json
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from pg_relay.processor.batch.runner import Batches
from pg_relay.processor.bursts import Bursts
from pg_relay.processor.context import Context
from pg_relay.processor.duties import Duties
from pg_relay.processor.lookouts import Lookouts
from pg_relay.processor.outbox import Outbox, storable_json
from pg_relay.processor.poll_times import PollTimes
from pg_relay.processor.postgres.connecting import ANSWER_SECONDS, Server
from pg_relay.processor.postgres.session import ConnectionLost, Session, SqlError, within
from pg_relay.processor.runs import EARLY_PREFETCH, Runs
from pg_relay_server.dispatch import wire
from pg_relay_server.dispatch.policy.lines import Clock, Entry
from pg_relay_server.dispatch.policy.sessions import KEPT_FOR_URGENT, urgent_runs
from pg_relay_server.dispatch.policy.sweeps import Round
from pg_relay_server.dispatch.policy.turns import CHANNEL
from pg_relay_server.dispatch.protocol import (
    DETACHED,
    INLINE,
    POOLED,
    WORKFLOW_ROWS,
    Answer,
    Backend,
    ClockWatch,
    Front,
    Poll,
    Report,
    Run,
    Sweep,
    Want,
)

# Dead rows can make a sweep as slow as this.
_SWEEP_SECONDS = 60


class Polls:
    def __init__(self, context: Context, duties: Duties, runs: Runs, batches: Batches) -> None:
        self._context, self._duties, self._runs, self._batches = context, duties, runs, batches
        self._bursts, self._lookouts = Bursts(context), Lookouts(context)
        self.times = PollTimes()
        self._dealt: Counter[Entry] = Counter()
        """The slots that the next poll will ask runs for."""
        self._burst_us: int | None = None
        self._deferred: list[Report] = []
        self._clock_watch: ClockWatch | None = None

    @property
    def next_at(self) -> float:
        """When a poll is due, or a deal that may lead to one."""
        context = self._context
        if context.poll_wanted or self._dealt:
            return 0
        if context.stopping:
            return self.times.next_at
        return min(self.times.next_at, context.sweeps.next_at, self._bursts.claim_at)

    @property
    def has_more_to_say(self) -> bool:
        return bool(self._context.outbox or self._deferred or self._dealt or self.times.dying)

    def deal(self, server: Server) -> None:
        """Batches start at once. The slots of other lines are kept for the next poll."""
        context = self._context
        if context.stopping:
            return
        context.lines.fire_timers(time.monotonic())
        while dealt := context.lines.deal(self._batches.startable, self._batches.must_wait):
            for entry, slots in dealt:
                if entry.is_batch:
                    self._batches.start(entry, server)
                elif slots := self._runs.step_pace.trim(entry, slots):
                    self._dealt[entry] += slots
                    context.promised[entry.share.lane] += slots

    async def resume(self, control: Session, server: Server) -> None:
        """On a new connection, before any claim: forgets the runs that this server has no lease for.

        After a failover it may hand their ids out again, and would take their results for the new runs'.
        """
        context = self._context
        context.outbox.reports += self._deferred
        self._deferred = []
        if launches := list(context.launched_us.items()):
            answer = await self._ask(control, server, Poll(context.processor_id, launches=launches))
            context.outbox.drop(answer.disowned)
            self._runs.disown(answer.disowned)
        context.sweeps.hurry()
        context.want_recovery()

    async def poll(self, control: Session, server: Server) -> None:
        context, asked_at = self._context, time.monotonic()
        if not context.stopping and (burst_us := self._bursts.take()):
            self._burst_us = burst_us
            self.deal(server)
        told = context.outbox.take(self.times.limit)
        told.reports, self._deferred = told.reports + self._deferred, []
        dealt, self._dealt = sorted(self._dealt.items(), key=lambda each: each[0].turn), Counter()
        offered = self._sessions_for(dealt, told)
        sweeping = None if context.stopping or self._burst_us else self._sweep_to_ask(server)
        poll = self._question(told, dealt, offered, sweeping and sweeping[1])
        context.poll_wanted, context.recovery_wanted = bool(context.outbox), False
        try:
            answer = await self._ask(control, server, poll)
        except (ConnectionLost, SqlError):
            # The poll may have committed. With these sessions gone, leases we never heard of are recovered.
            for session in offered:
                session.close()
            context.outbox.put_back(told)
            self._give_back_slots(dealt, [Front(more=True, cursor=want.cursor) for want in poll.wants], None)
            if sweeping:
                sweeping[0].failed()
            if time.monotonic() - asked_at >= ANSWER_SECONDS:
                self.times.timed_out()
            raise

        clock = Clock(asked_at, answer.now_us)
        self._results_taken(told, answer)
        self._give_back_slots(dealt, answer.fronts, clock)
        context.lines.swept(answer.steps, clock)
        if sweeping:
            self._swept(sweeping[0], answer, clock)
        if answer.may_have_queued and not (poll.sweep == Sweep() and context.sweeps.is_complete):
            context.sweeps.hurry()
        self._launch(answer, dealt, server, {session.pid: session for session in offered})
        if answer.bursts and not context.stopping:
            self._bursts.prepare(answer.bursts, clock, server)
        self._lookouts.ask(answer.lookups)
        self.times.answered(answer, recovered=poll.recover)
        self._clock_watch = answer.clock
        if context.pool.idle and any(not run.session_pid for run in answer.runs):
            await asyncio.sleep(0)  # Such a run takes a session now, so that the very next poll attaches it.

    def _sessions_for(self, dealt: list[tuple[Entry, int]], told: Outbox) -> list[Session]:
        """The idle sessions that the claim may put on leases, with those whose runs this poll reports."""
        context = self._context
        finished = [session for session in told.sessions.values() if not session.closed]
        wanted = sum(slots for entry, slots in dealt if entry.share.lane in (INLINE, DETACHED))
        offered = context.pool.take(wanted and wanted + KEPT_FOR_URGENT)
        offered += [session for session in finished if session.kind == POOLED]
        return offered + context.logins.offer([session for session in finished if session.kind != POOLED])

    def _question(
        self, told: Outbox, dealt: list[tuple[Entry, int]], offered: list[Session], sweep: Sweep | None
    ) -> Poll:
        context, limit = self._context, 0 if self._context.stopping else self.times.limit
        burst_us, self._burst_us = self._burst_us if limit and dealt else None, None
        recover = context.recovery_wanted or time.monotonic() >= self.times.recover_at
        may_queue_steps = any(entry.share.lane == WORKFLOW_ROWS for entry, _ in dealt)
        return Poll(
            processor_id=context.processor_id,
            abilities=self._duties.abilities,
            last_resorts=self._duties.last_resorts,
            reports=told.reports,
            notes=told.notes,
            lost_batches=told.lost_batches,
            attachments=[attachment for attachment, _ in told.attachments],
            sightings=told.sightings,
            recover=recover,
            running=list(self._runs.active) if recover or told.reports else (),  # Only recovery reads it.
            clock=self._clock_watch,
            wants=self._wants(dealt, limit, offered),
            idle_sessions=[Backend(session.pid, session.started_us, session.kind) for session in offered],
            prefetch=EARLY_PREFETCH if burst_us else self._runs.prefetch(entry for entry, _ in dealt),
            quick_roles=context.logins.quick_roles,
            has_last_chance=self._runs.has_last_chance,
            as_of_us=burst_us,
            sweep=sweep,
            shows_steps=may_queue_steps and not context.lines.has_dead_rows,
            foresee=() if dealt else self._bursts.lines_ahead(),  # Never when that would delay a run.
        )

    def _wants(self, dealt: list[tuple[Entry, int]], limit: int, offered: list[Session]) -> list[Want]:
        """If sessions are short, a channel leaves the last one to the jobs and steps of the same poll.

        On a full server an inline run is quicker to wait for the next free session than to borrow one. So a
        line then asks only for the sessions at hand, or for one run.
        """
        context, wants = self._context, []
        is_full = context.server and context.server.sessions.is_used_up
        inline_limit = min(limit, max(len(offered), 1)) if is_full else limit
        shares = [entry.share for entry, _ in dealt]
        has_jobs = any(lane in (INLINE, DETACHED) and source.kind != CHANNEL for lane, source in shares)
        for entry, slots in dealt:
            lane, source = entry.share
            want = context.lines.want(entry, min(slots, inline_limit if lane == INLINE else limit))
            urgent = urgent_runs(entry.share, slots, context.capacity.running[lane][source] - slots)
            wants.append(want._replace(urgent=0 if source.kind == CHANNEL and has_jobs else urgent))
        return wants

    def _results_taken(self, told: Outbox, answer: Answer) -> None:
        context = self._context
        told.answer_attachments(answer.attached)
        for run_id, ending in answer.endings:
            context.counters.explain(run_id, ending)
        for report in told.reports:
            if report.run_id in answer.deferred:
                self._deferred.append(report)
            else:
                context.launched_us.pop(report.run_id, None)
        for run_id in told.sessions.keys() & answer.deferred:
            told.sessions[run_id].close()

    def _give_back_slots(
        self, dealt: list[tuple[Entry, int]], fronts: Sequence[Front], clock: Clock | None
    ) -> None:
        """Gives back every slot that was dealt. Each run that is launched takes one again."""
        context = self._context
        for (entry, slots), front in zip(dealt, fronts, strict=True):
            context.capacity.release(entry.share, slots)
            context.promised[entry.share.lane] -= slots
            context.lines.answered(entry, front, clock)

    def _launch(
        self, answer: Answer, dealt: list[tuple[Entry, int]], server: Server, offered: dict[int, Session]
    ) -> None:
        context = self._context
        by_session: defaultdict[int, list[Run]] = defaultdict(list)
        for run in answer.runs:
            if run.session_pid:
                by_session[run.session_pid].append(run)
        for pid, runs in by_session.items():
            self._runs.launch(runs, dealt[runs[0].want][0], server, offered.pop(pid))
        for run in answer.runs:  # Launched last, since only a source's first run may borrow a connection.
            if not run.session_pid:
                self._runs.launch([run], dealt[run.want][0], server, None)
        for session in offered.values():
            if session.kind == POOLED:
                context.pool.put(session)
            else:
                context.logins.declined(session, more_is_due=context.lines.has_due_jobs)
        for run_id in self._runs.active.keys() & answer.to_abort:
            self._runs.active[run_id].give_up()

    def _sweep_to_ask(self, server: Server) -> tuple[Round, Sweep] | None:
        """An index scan cannot stop partway through dead rows, so a slow sweep goes to a session instead.

        On the control connection, each 100,000 of them would hold up every launch for 17 ms.
        """
        context = self._context
        sweeping = context.sweeps.take(time.monotonic())
        if sweeping and sweeping[0].is_slow and context.config.max_sessions:
            context.spawn(self._sweep_on_session(*sweeping, server))
            return None
        return sweeping

    async def _sweep_on_session(self, round_: Round, sweep: Sweep, server: Server) -> None:
        context, duties = self._context, self._duties
        poll = Poll(context.processor_id, duties.abilities, duties.last_resorts, sweep=sweep)

        async def ask(session: Session) -> None:
            asked_at = time.monotonic()
            answer = await self._ask(session, server, poll, _SWEEP_SECONDS)
            self._swept(round_, answer, Clock(asked_at, answer.now_us))

        await context.pool.lend(server, ask)
        if round_.is_asking:
            round_.failed()
        context.wake.set()

    def _swept(self, round_: Round, answer: Answer, clock: Clock) -> None:
        context = self._context
        assert answer.swept
        context.lines.swept(answer.swept.heads, clock)
        round_.answered(answer.swept, time.monotonic())
        context.lines.has_dead_rows = context.sweeps.whole.is_slow

    async def _ask(
        self, session: Session, server: Server, poll: Poll, seconds: int = ANSWER_SECONDS
    ) -> Answer:
        request = storable_json(wire.write(poll), server.encoding)
        reply = await within(seconds, session, *self._duties.poll_call(request))
        return wire.read_answer(json.loads(reply.value or b""))
