"""Claim and advance: lease due rows, move the jobs among them on, and resolve those that cannot run."""

from pg_relay_server.dispatch.finish import end_leases
from pg_relay_server.dispatch.policy import fairness, launch
from pg_relay_server.dispatch.policy.changes import Changes
from pg_relay_server.dispatch.policy.fairness import Capacity
from pg_relay_server.dispatch.policy.rows import (
    ADHOC,
    SECOND_US,
    STEPS,
    WORKFLOWS,
    Candidate,
    Claimer,
    Launch,
    Line,
    LineKey,
)
from pg_relay_server.dispatch.policy.workers import Burst, IdleWorkers
from pg_relay_server.dispatch.protocol import DELIVERY, Run
from pg_relay_server.dispatch.store import (
    calendar,
    candidates,
    deliveries,
    key_heads,
    keys,
    leases,
    lines,
    merging,
    rates,
)
from pg_relay_server.dispatch.store.candidates import Wanted
from pg_relay_server.dispatch.store.changes import write
from pg_relay_server.dispatch.survey import Survey

# The payloads and actions of one claim, which costs about 10 ms a megabyte. It takes one row more than fits.
MAX_BYTES = 512 * 1024
# The events that one claim merges into others. A longer backlog takes several claims, before its run starts.
MAX_MERGED = 5000
# How many rows of workflows and their runs one claim attends to.
_WORKFLOW_ROWS = 100
# How soon to come back to a limited channel that another claim had locked.
_TURN_US = 50_000
# A claimer that is to exit when nothing is due waits this long for a rate limit.
_PATIENCE_US = 60 * SECOND_US
# Polls are a second apart, so this leaves at least a second in which to open workers.
_FORESIGHT_US = 2 * SECOND_US

# When this backend last launched from each line, and last searched it for jobs. They only order lines.
_served_us: dict[LineKey, int] = {}
_searched_for_jobs_us: dict[LineKey, int] = {}


class Claim:
    """One claim, in the caller's transaction. Its public attributes are fields of a poll's Answer."""

    def __init__(self, claimer: Claimer, capacity: Capacity, workers: IdleWorkers | None = None) -> None:
        self._claimer = claimer
        self._capacity = capacity
        self._workers = workers or IdleWorkers()
        self._survey = Survey(claimer)
        self._now_us = self._survey.now_us
        self._bytes_left = MAX_BYTES
        self._merges_left = MAX_MERGED
        self._exhaustive = False

        self.runs: list[Run] = []
        self.again = False
        self.throttled = False
        self.sweep_seconds: float | None = None

    @property
    def batch_channels(self) -> list[str]:
        return self._survey.batch_channels

    @property
    def waiting(self) -> bool:
        return self._survey.has_due_lines

    def make(self) -> None:
        self._serve_all(self._survey.due_lines())
        has_room = any(self._capacity.free.values())
        found_nothing = not self.runs and not self.batch_channels
        if self._claimer.thorough and has_room and found_nothing and (self.again or not self._survey.saw_all):
            self._exhaustive = True
            self._serve_all(self._survey.every_due_line())
        self.again |= self._bytes_left <= 0 or (has_room and self._survey.has_more)
        self.sweep_seconds = self._survey.ask_for_sweep()

    def seconds_to_next(self) -> float | None:
        next_us = self._survey.next_due_us
        return None if next_us is None else self.seconds_to(next_us)

    def seconds_to(self, at_us: int) -> float:
        return (at_us - self._now_us) / SECOND_US

    def wait_until_due(self) -> None:
        """An early claim keeps its rows locked until their time, so nobody sees it or acts on it before."""
        if self._now_us == self._claimer.as_of_us:
            lines.sleep_until(self._now_us)

    def bursts_ahead(self) -> list[Burst]:
        return lines.bursts(self._survey.lines, self._now_us + _FORESIGHT_US)

    def _serve_all(self, due: list[Line]) -> None:
        if due:
            leases.hold_generation()
        without_share = []
        for position, line in enumerate(fairness.in_turn(due, self._capacity, _served_us)):
            if line.channel == WORKFLOWS:
                self._serve_workflows(line)
            elif slots := fairness.share(line, self._capacity, sharing_with=len(due) - position):
                self._serve(line, slots)
            elif line.track == "keyed":
                without_share.append(line)
        # A keyed line can hold jobs, which do not count against its events' share. Few do, so one is tried.
        if without_share and any(self._capacity.free.values()):
            line = min(without_share, key=lambda each: _searched_for_jobs_us.get(each.key, 0))
            _searched_for_jobs_us[line.key] = self._now_us
            self._serve(line, 1, only_jobs=True)

    def _serve(self, line: Line, slots: int, *, only_jobs: bool = False) -> None:
        if line.max_concurrency is not None:
            vacancies = lines.vacancies(line)
            if vacancies is None:
                self._survey.expect(line, self._now_us + _TURN_US)
            slots = min(slots, vacancies or 0)
        if line.has_rate_limit and slots > 0:
            slots = min(slots, self._allowance(line))
        leased_before = len(self.runs)
        if line.track == "event" and self._capacity.lane_of(line, False) == DELIVERY:
            slots -= self._deliver_plain_events(line, slots)
        self._serve_by_policy(line, slots, only_jobs)
        if line.has_rate_limit:
            rates.note_starts(line.channel, len(self.runs) - leased_before)

    def _deliver_plain_events(self, line: Line, slots: int) -> int:
        """Returns how many."""
        if slots <= 0 or self._bytes_left <= 0:
            return 0
        wanted = Wanted(line, self._now_us, slots, self._bytes_left, self._claimer.abilities, False)
        runs, size = deliveries.lease(wanted, self._claimer.processor_id)
        self._bytes_left -= size
        self.runs += runs
        for run in runs:
            self._capacity.enter(DELIVERY, run.source)
        if runs:
            self._served(line, DELIVERY, may_have_more=len(runs) == slots)
        return len(runs)

    def _serve_by_policy(self, line: Line, slots: int, only_jobs: bool) -> None:
        if slots <= 0 or self._bytes_left <= 0:
            return
        rows, passed_over = self._workers.rows_for(line, slots), self._workers.roles_to_pass_over()
        wanted = Wanted(
            line, self._now_us, rows, self._bytes_left, self._claimer.abilities, only_jobs, passed_over
        )
        locked = (
            self._lock_keyed(wanted) if line.track == "keyed" else candidates.lock(wanted, self._capacity)
        )
        self._bytes_left -= sum(candidate.bytes for candidate in locked)
        if self._launch(line, locked, slots):
            self._served(line, locked[0].run.lane, may_have_more=len(locked) == wanted.rows)

    def _served(self, line: Line, lane: str, *, may_have_more: bool) -> None:
        _served_us[line.key] = self._now_us
        self._survey.served(line)
        # A channel that has its whole share of deliveries gets no more until one ends, which polls.
        is_full = lane == DELIVERY and not fairness.share(line, self._capacity, 1)
        self.again |= may_have_more and not is_full

    def _allowance(self, line: Line) -> int:
        allowance = rates.allowance(line.channel, self._now_us) or rates.Allowance(0, self._now_us + _TURN_US)
        if allowance.starts <= 0:
            self._survey.expect(line, allowance.rises_us)
            self.throttled |= allowance.rises_us <= self._now_us + _PATIENCE_US
        return allowance.starts

    def _serve_workflows(self, line: Line) -> None:
        """These rows start and close runs, which takes no worker. The next claim finds the steps."""
        from pg_relay_server.workflow import advance

        wanted = Wanted(line, self._now_us, _WORKFLOW_ROWS, self._bytes_left, self._claimer.abilities, False)
        if due := candidates.lock(wanted, Capacity({})):
            advance.serve(due, self._now_us)
            self._survey.served(line)
            self._survey.served(line._replace(channel=STEPS, track="detached"))
            self.again = True

    def _lock_keyed(self, wanted: Wanted) -> list[Candidate]:
        line = wanted.line
        at_front, more = keys.at_front(line, self._now_us, wanted.rows)
        ids = self._due_heads(line, at_front)
        locked = candidates.lock(wanted, self._capacity, ids)
        if not more or len(locked) == wanted.rows or (wanted.only_jobs and line.channel != ADHOC):
            return locked
        if self._exhaustive:
            keys.restart(line)
        while True:
            further_back, more = keys.further_back(line, self._now_us, may_rest=not self._claimer.thorough)
            if others := self._due_heads(line, list(set(further_back) - set(at_front))):
                locked = candidates.lock(wanted, self._capacity, ids + others)
            if locked or not (more and self._exhaustive):
                self.again |= more or (self._claimer.thorough and not locked and not self._exhaustive)
                return locked

    def _due_heads(self, line: Line, free_keys: list[int]) -> list[int]:
        """The ids of the rows that may start. A key's oldest row can be on another channel."""
        heads = (key_heads.search if self._claimer.thorough else key_heads.floors.search)(free_keys)
        return [head.id for head in heads if head.channel == line.channel and head.run_at_us <= self._now_us]

    def _launch(self, line: Line, locked: list[Candidate], slots: int) -> bool:
        """Leases or resolves each row. True if any was dealt with."""
        changes = Changes()
        ready = launch.advance_all(locked, self._now_us, calendar, changes)
        write(changes)
        due_times = changes.due_times() + [each.next_us for each in ready if each.next_us is not None]
        if due_times:
            self._survey.expect(line, min(due_times))
        self.again |= bool(changes.audits)

        launches = self._workers.assign(ready, self._capacity, slots)
        launches = self._merge(launches)
        return (bool(launches) and self._lease(launches)) or bool(changes.audits)

    def _merge(self, launches: list[Launch]) -> list[Launch]:
        """Those that may go ahead: one for each merge key, if it has taken the place of all the others."""
        ready, keys_seen = [], set()
        for each in launches:
            key = each.candidate.merge_hash
            if key is not None and key not in keys_seen and self._merges_left:
                self._merges_left -= merging.absorb(each.candidate.row.id, self._merges_left)
            if key is None or (key not in keys_seen and self._merges_left):
                ready.append(each)
                keys_seen.add(key)
            else:
                self._give_up(each)
                self.again = True
        return ready

    def _give_up(self, unleased: Launch) -> None:
        if not unleased.prefetched:
            self._capacity.leave(unleased.candidate.run.lane, unleased.source)

    def _lease(self, launches: list[Launch]) -> bool:
        granted = leases.grant(launches, self._now_us, self._claimer.processor_id)
        refused = {}
        for each in launches:
            run_id = each.candidate.run.run_id
            if run_id not in granted:
                self._give_up(each)
                if each.candidate.key_hash is not None:
                    keys.avoid(each.candidate.key_hash, self._now_us)
                    self.again = True
            elif refusal := each.candidate.refusal:
                refused[run_id] = launch.refused(refusal)
            else:
                self.runs.append(each.as_run(scheduled_for=granted[run_id]))
        end_leases(refused)
        self.again |= bool(refused)
        return bool(granted)
