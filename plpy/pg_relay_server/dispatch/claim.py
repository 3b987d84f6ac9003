"""Claim and advance: lease a line's ready rows, move the jobs among them on, and end those that cannot run.

The claimer says which lines to take from, and how many slots each has. Every line goes the same way: open its
channel, lock ready rows, decide on those that are not routine, lease them, and say how the line stands.
"""

from pg_relay_server.dispatch.finish import end_leases
from pg_relay_server.dispatch.hooks import Hooks
from pg_relay_server.dispatch.policy import launch, sessions
from pg_relay_server.dispatch.policy.changes import Changes
from pg_relay_server.dispatch.policy.last_chance import LastChance
from pg_relay_server.dispatch.policy.lines import recent_position
from pg_relay_server.dispatch.policy.rows import WORKFLOWS, Channel, Claimer, Due, Launch, Start
from pg_relay_server.dispatch.policy.sessions import IdleSessions
from pg_relay_server.dispatch.protocol import Front, Run, Want
from pg_relay_server.dispatch.store import calendar, candidates, due, leases, lines, merging
from pg_relay_server.dispatch.store.changes import write
from pg_relay_server.dispatch.store.statement import Record
from pg_relay_server.holds.gate import let_through
from pg_relay_server.instants import sendable

# A claim stops after the row whose payload and action take it past this. Each megabyte costs about 10 ms.
MAX_BYTES = 512 * 1024
# The events that one claim merges into others. A longer backlog takes several claims, before its run starts.
MAX_MERGED = 5000
# The most that a Want with is_brief takes. Each row of a workflow adds 0.4 ms to a poll, and another
# workflow's step waits for three polls. Without this, it was 300 ms late beside 10,000 wide runs.
BRIEF_ROWS, BRIEF_BYTES = 8, 96 * 1024


class Claim:
    """One claim, in the caller's transaction."""

    def __init__(
        self, claimer: Claimer, hooks: Hooks, now_us: int, idle: IdleSessions, has_last_chance: bool = False
    ) -> None:
        self._claimer, self._hooks, self._now_us, self._idle = claimer, hooks, now_us, idle
        self._last_chance = LastChance(has_last_chance)
        self._bytes_left, self._merges_left = MAX_BYTES, MAX_MERGED
        self._merged_bytes = 0
        """Of the payloads that merging has brought in, which were not known when their rows were counted."""
        self.runs: list[Run] = []
        self.handled = 0
        """Counts the rows that became no run: held, skipped, expired, refused, merged, or a workflow's."""

    @property
    def is_full(self) -> bool:
        return self._bytes_left <= self._merged_bytes or self._merges_left <= 0

    def take(self, want: Want, number: int = 0) -> Front:
        """Adds the line's runs to `runs`, each with this number as its `want`."""
        if self.is_full:
            return Front(more=True, cursor=want.cursor, search=want.search)
        channel = lines.open_channel(self._claimer, want, self._now_us)
        if channel is None:
            return Front(cursor=want.cursor)

        slots = want.slots if channel.room is None else max(min(want.slots, channel.room), 0)
        # A prefetched run starts some time after it is counted, which a rate limit cannot allow.
        count = self._idle.rows_for(want, slots) if want.prefetches and not channel.has_rate_limit else slots
        count = min(count, BRIEF_ROWS) if want.is_brief else count
        pass_over = due.PassOver(
            self._idle.roles_to_pass_over(),
            atomic_jobs=self._claimer.processor_id is None,
            most_interruptions=self._last_chance.most_interruptions(want.action_type),
        )
        locked = due.lock(want, self._now_us, count, pass_over) if count else due.Locked([], want.search)
        runs_before, handled_before = len(self.runs), self.handled
        if locked.rows:
            rows = self._within_bytes(locked.rows, channel, want.is_brief)
            self._start(rows, slots, want.urgent, _template(want, channel), number)
        leased, handled = len(self.runs) - runs_before, self.handled - handled_before
        if leased and channel.has_rate_limit:
            lines.note_starts(want.line.channel, leased, self._now_us)

        # Due rows remain either because this claim stopped short (`more`), or because they are blocked.
        head, next_us = lines.head_and_next(want, self._now_us)
        is_due = head is not None and head[0] <= self._now_us
        is_at_limit = channel.room is not None and slots == max(channel.room, 0) and leased >= slots
        left_some = leased > 0 and (len(locked.rows) == count or leased < len(locked.rows))
        searches_on = locked.search not in (None, want.search)
        more = is_due and not is_at_limit and (left_some or handled > 0 or searches_on)
        blocked_by = None if more or not is_due else channel.held_by if is_at_limit else "rows"
        recently = recent_position(self._now_us)
        return Front(
            was_served=leased + handled > 0,
            more=more,
            blocked_by=blocked_by,
            cursor=min(head or recently, recently),
            next_us=channel.rises_us if blocked_by == "rate" else next_us,
            search=locked.search,
        )

    def _within_bytes(self, rows: list[Due], channel: Channel, is_brief: bool) -> list[Due]:
        stop_at = max(self._bytes_left - BRIEF_BYTES, 0) if is_brief else 0
        for count, row in enumerate(rows, 1):
            self._bytes_left -= row.bytes + len(channel.action or "")
            if self._bytes_left <= stop_at:
                return rows[:count]
        return rows

    def _start(self, rows: list[Due], slots: int, urgent: int | None, template: Run, number: int) -> None:
        """Leases the locked rows that may start. Routine rows skip the gate and the launch policy."""
        locked = candidates.of([row for row in rows if not row.is_routine], template, self._now_us)
        to_decide = let_through(locked, self._now_us)
        self.handled += len(locked) - len(to_decide)
        if template.channel == WORKFLOWS:
            self._hooks().serve(to_decide, self._now_us)
            self.handled += len(to_decide)
            return
        if to_decide and to_decide[0].row.kind == "task":  # Tasks share no line with other rows.
            to_decide = self._hooks().prepare_tasks(to_decide)

        changes = Changes()
        launches = launch.advance_all(to_decide, self._now_us, calendar, changes)
        write(changes)
        self.handled += len(changes.audits)
        admitted = self._last_chance.admit(_first_of_merge_keys(launches))
        decided = {each.candidate.row.id: sessions.start_of(each) for each in admitted}
        routine = template.session_kind, template.session_kind is not None and sessions.can_wait(template)
        ready = [
            Start(row.id, row.run_id, *routine) if row.is_routine else decided.get(row.id) for row in rows
        ]
        assigned = self._idle.assign(list(filter(None, ready)), slots, urgent)
        if starts := [start for start in assigned if self._merge(start)]:
            self._lease(starts, template._replace(want=number, launched_us=self._now_us))

    def _merge(self, start: Start) -> bool:
        """Whether the row may go ahead: it has no merge key, or has absorbed all the key's others."""
        if start.launch is None or start.launch.candidate.merge_hash is None:
            return True
        limit = self._merges_left if self._merged_bytes < MAX_BYTES else 0
        absorbed, size = merging.absorb(start.row_id, limit) if limit else (0, 0)
        self._merges_left -= absorbed
        self._merged_bytes += size
        has_absorbed_all = absorbed < limit
        self.handled += not has_absorbed_all
        return has_absorbed_all

    def _lease(self, starts: list[Start], template: Run) -> None:
        granted = leases.grant(
            starts, self._now_us, template.timeout_seconds or 0, self._claimer.processor_id
        )
        refused = {}
        for start in starts:
            if (lease := granted.get(start.row_id)) is None:
                continue
            if refusal := start.launch and start.launch.candidate.refusal:
                refused[lease["run_id"]] = launch.refused(refusal)
            else:
                self.runs.append(_run_of(start, lease, template))
        end_leases(refused, self._hooks)
        self.handled += len(refused)


def _first_of_merge_keys(launches: list[Launch]) -> list[Launch]:
    """Leaves out each event whose merge key an earlier one has."""
    first = {each.candidate.merge_hash: each for each in reversed(launches)}
    return [each for each in launches if (key := each.candidate.merge_hash) is None or first[key] is each]


def _template(want: Want, channel: Channel) -> Run:
    """What the runs of the line's routine rows have in common. `_run_of` adds the fields of each lease."""
    return Run(
        0,
        0,
        want.line.channel,
        want.action_type,
        1,
        action=channel.action,
        timeout_seconds=channel.timeout_seconds,
    )


def _run_of(start: Start, lease: Record, template: Run) -> Run:
    row_id = lease.pop("id")
    session_pid = start.session and start.session.pid
    if start.launch is None:
        return template._replace(**lease, queue_id=row_id, session_pid=session_pid)
    candidate, period = start.launch.candidate, start.launch.period
    if candidate.merge_hash is None:
        del lease["payload"]
    return candidate.run._replace(
        **lease,
        period=period and (sendable(period.from_us), sendable(period.to_us)),
        want=template.want,
        launched_us=template.launched_us,
        session_pid=session_pid,
    )
