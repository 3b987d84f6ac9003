"""Moving runs on, when their tasks have ended or their own rows have come due."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from pg_relay_server.dispatch.policy import launch
from pg_relay_server.dispatch.policy.changes import Audit, Changes
from pg_relay_server.dispatch.policy.rows import STEPS, Candidate, QueueRow
from pg_relay_server.dispatch.store import calendar, statement
from pg_relay_server.dispatch.store.changes import write
from pg_relay_server.workflow.policy import runs as policy
from pg_relay_server.workflow.policy.allowance import Allowance
from pg_relay_server.workflow.policy.graph import WORK
from pg_relay_server.workflow.policy.progress import Task
from pg_relay_server.workflow.policy.runs import Run
from pg_relay_server.workflow.store import graphs, runs, tasks
from pg_relay_server.workflow.store.tasks import AddressedReport

# Each task that runs elsewhere carries its run's input. A claim leaves the tasks beyond this for the next.
_SETTINGS_BYTES = 512 * 1024
# How many waiting runs of an unscheduled workflow are made due at a time. Each takes about 0.2 ms to close.
_RUNS_RECALLED = 50
# What stopping a run and closing one cost, as rows of an allowance.
_ROWS_FOR_A_STOP = _ROWS_FOR_A_CLOSE = 4
# cancel() works in its caller's backend, so only memory bounds its passes.
_RUNS_IN_A_CANCEL, _CAUSES_OF_A_CANCEL = 100, 1000

keep_output = tasks.keep_output


def prepare_tasks(due: list[Candidate]) -> list[Candidate]:
    """Gives tasks their SQL, and leaves out those of a stopping run, which a later pass will withdraw."""
    stopping = runs.stopping({candidate.row.options["run_row"] for candidate in due})
    prepared, bytes_left = [], _SETTINGS_BYTES
    for candidate in due:
        if candidate.row.options["run_row"] not in stopping and bytes_left > 0:
            prepared.append(_with_sql(_with_settings(candidate) if candidate.run.is_elsewhere else candidate))
            bytes_left -= sum(map(len, (prepared[-1].run.step_settings or {}).values()))
    return prepared


def _with_settings(candidate: Candidate) -> Candidate:
    """For a task that runs where our functions need not exist."""
    run_row, task = candidate.row.options["run_row"], Task.of(candidate.row.options)
    item = tasks.item_of(run_row, task.list_id, task.item) if task.item else None
    settings = {"pgrelay.input": tasks.input_of(run_row), "pgrelay.item": item or ""}
    run = candidate.run._replace(step_settings=settings, returns_answer=task.phase != WORK)
    return candidate._replace(run=run._replace(ends_session=bool(item) and item == run.database))


def _with_sql(candidate: Candidate) -> Candidate:
    """A task that has a payload keeps it: a message, an item, or the copy of its SQL that 0.2.0 gave it."""
    if candidate.run.payload is not None:
        return candidate
    graph = graphs.read(candidate.row.options["graph"])
    sql = Task.of(candidate.row.options).sql_in(graph, candidate.run.is_elsewhere)
    return candidate._replace(run=candidate.run._replace(payload=sql))


def after_tasks(ended: list[Audit]) -> None:
    # A step's own SQL is ended by a Processor, which claims next and needs no waking. A channel's may not be.
    wake = any(run.channel != STEPS for run, _ in ended)
    Advance(statement.now_us(), wake=wake).perform(tasks.reports_of(ended))


def serve(due: list[Candidate], now_us: int) -> None:
    """The claimed rows of channel pg_relay.workflow: launches of jobs, runs, and forwarded reports."""
    changes = Changes()
    reports, run_rows, job_ids = [], [], set[int]()
    for candidate in due:
        if candidate.row.kind == "report":
            reports += tasks.read_forwarded(candidate.row.options, candidate.run.payload or "")
            changes.delete(candidate.row.id)
        elif candidate.row.job_name is None:
            run_rows.append(candidate.row.id)

    of_jobs = [candidate for candidate in due if candidate.row.job_name is not None]
    without_room = []
    for each in launch.advance_all(of_jobs, now_us, calendar, changes):
        row = each.candidate.row
        if row.cause != "manual" and runs.is_full(row.history_id, policy.max_runs(row)):
            without_room.append(row)
        else:
            runs.add(each, policy.hand_over(each, now_us, changes))
            job_ids.add(row.history_id)
    write(changes)
    for row in without_room:
        runs.park(row.id)
    # A workflow may have room for more rows than one unpark() lets go, or those may have been skipped.
    full_jobs = {row.history_id for row in without_room}
    runs.unpark({each.row.history_id for each in of_jobs} - full_jobs, now_us)
    Advance(now_us).perform(reports, run_rows, job_ids)


def cancel(run_rows: list[int], message: str) -> None:
    """Makes passes until these runs have no waiting task, since none may start once the caller commits."""
    while run_rows:
        locked = list(runs.lock(run_rows[:_RUNS_IN_A_CANCEL]).values())
        for run in locked:
            run.progress.stop("cancelled", message)
        causes = {run.job_id: _CAUSES_OF_A_CANCEL for run in locked}
        cut_short = Advance(statement.now_us(), wake=True).settle(locked, [], causes)
        run_rows = cut_short + run_rows[_RUNS_IN_A_CANCEL:]


class Advance:
    """One pass over some runs, within an allowance for each workflow.

    For whatever the pass leaves undone, it leaves a run's row due. A run starts and is closed only under the
    lock of its job's row.
    """

    def __init__(self, now_us: int, *, wake: bool = False) -> None:
        self._now_us = now_us
        self._wake = wake
        self._allowances: dict[int, Allowance] = {}

    def perform(
        self, reports: list[AddressedReport], due_rows: Sequence[int] = (), job_ids: Collection[int] = ()
    ) -> None:
        """`job_ids` are the workflows that have just been launched."""
        reported = Counter(run_row for run_row, _ in reports)
        locked = runs.lock({*due_rows, *reported})
        for run_row, report in reports:
            if run_row in locked:
                locked[run_row].check_deadline(self._now_us)
                locked[run_row].progress.take(report)
            else:
                tasks.forward(run_row, report, self._now_us + policy.LOCKED_US)
        causes = Counter(job_ids)
        for run in locked.values():
            causes[run.job_id] += reported.get(run.row_id, 1)
        changed = [run for run in locked.values() if run.row_id in reported]
        due = [locked[row_id] for row_id in due_rows if row_id in locked and row_id not in reported]
        self.settle(changed, due, causes, job_ids)

    def settle(
        self, changed: list[Run], due: list[Run], causes: dict[int, int], job_ids: Iterable[int] = ()
    ) -> list[int]:
        """Moves these runs on, closes those that are over, and starts others. Returns the rows cut short.

        A run of `due` that the allowance does not reach is left as it is, at the front of its line.
        """
        self._allowances = {job_id: Allowance(count) for job_id, count in causes.items()}
        moved = [self._move(run) for run in changed]
        for run in due:
            allowance = self._allowances[run.job_id]
            if not allowance.is_spent:
                moved.append(self._move(run))
                allowance.spend(_ROWS_FOR_A_CLOSE if run.progress.is_over else 0)
        going = [run for run in moved if run.is_going]
        self._write(going)
        cut_short = [run.row_id for run in going if run.is_cut_short(self._allowances[run.job_id])]
        others = [run for run in moved if not run.is_going]
        if job_ids := {*job_ids, *(run.job_id for run in others)}:
            self._close_and_admit(others, job_ids)
        return cut_short

    def _move(self, run: Run) -> Run:
        progress, allowance = run.progress, self._allowances[run.job_id]
        run.check_deadline(self._now_us)
        progress.advance(allowance, self._now_us)
        if progress.is_stopping and not progress.is_over and not allowance.is_spent:
            withdrawn = tasks.withdraw(run, self._now_us, allowance.rows_left)
            for report in withdrawn:
                progress.take(report)
            # A session that was freed sooner would only take the run's next waiting task.
            if len(withdrawn) < allowance.rows_left:
                tasks.end_workers(run)
            allowance.spend(len(withdrawn) + _ROWS_FOR_A_STOP)
        return run

    def _close_and_admit(self, over_or_waiting: list[Run], job_ids: set[int]) -> None:
        jobs = runs.lock_rows(job_ids)
        out_of_reach = runs.nodes_of(job_ids - jobs.keys()) if len(jobs) < len(job_ids) else {}
        over, waiting, displaced = [], [], []
        put_off: list[tuple[Run, int | None, int | None]] = []
        for run in over_or_waiting:
            if run.job_id in out_of_reach:
                put_off.append((run, self._now_us + policy.LOCKED_US, out_of_reach[run.job_id]))
                continue
            if not run.started_us and (run.job_id not in jobs or jobs[run.job_id].withdrawn):
                run.progress.stop("cancelled", "its workflow was unscheduled before it could start")
            if run.progress.is_over:
                over.append(run)
            elif run.started_us:
                displaced.append(run.row_id)
                put_off.append((run, self._now_us + policy.PLACELESS_US, None))
            else:
                waiting.append(run)
        tasks.keep_results(over_or_waiting)
        runs.save(put_off)
        if over:
            self._close(over, jobs)
        if displaced:
            self._give_places_back(displaced, jobs)
        resumed_jobs = {run.job_id for run in over_or_waiting if run.progress.round > 1}
        for job_id in job_ids - out_of_reach.keys():
            if job_id in jobs and not jobs[job_id].withdrawn:
                started = self._admit(jobs[job_id], [run for run in waiting if run.job_id == job_id])
                if job_id in resumed_jobs or any(run.progress.round > 1 for run in started):
                    self._admit_resumed(jobs[job_id])
            else:
                runs.recall_waiting(job_id, self._now_us, _RUNS_RECALLED)

    def _close(self, over: list[Run], jobs: dict[int, QueueRow]) -> None:
        # A job that has expired is gone, and its run's own row stands in for it.
        orphans = [run.row_id for run in over if run.job_id not in jobs]
        own_rows = runs.lock_rows(orphans) if orphans else {}
        log_ids = runs.close(over, self._now_us)
        changes = Changes()
        for run in over:
            job = jobs.get(run.job_id) or own_rows[run.row_id]._replace(
                history_id=run.job_id, job_name=run.progress.state["name"]
            )
            policy.close(run, job, log_ids[run.run_id], self._now_us, calendar, changes)
        write(changes)
        runs.unpark(jobs, self._now_us)
        self._wake |= bool(changes.notifications)
        self._wake_if_wanted()

    def _admit(self, job: QueueRow, waiting: list[Run]) -> list[Run]:
        """Starts the oldest runs that there is room for. The others of `waiting` are then due no longer."""
        allowance, changes, started = self._allowances[job.id], Changes(), []
        is_cut_short, gaps = False, runs.gaps(job.id)
        for run in runs.lock_admissible(job.id, policy.max_runs(job), allowance.rows_left + 1):
            if is_cut_short := allowance.is_spent:
                break
            started.append(policy.start(run, job, gaps, self._now_us, calendar, changes))
            run.progress.advance(allowance, self._now_us)
            allowance.spend()
        write(changes)
        self._write(started)
        started_rows = {run.row_id for run in started}
        runs.save([(run, None, None) for run in waiting if run.row_id not in started_rows])
        if is_cut_short:
            runs.recall_waiting(job.id, self._now_us, 1)
        return started

    def _admit_resumed(self, job: QueueRow) -> None:
        """Later runs may hold every place, and be waiting for this very run to succeed."""
        run = runs.lock_first_waiting(job.id)
        if run is None or run.progress.round == 1:
            return
        if self._allowances[job.id].is_spent:
            runs.save([(run, self._now_us, None)])
        elif runs.find_place(run, policy.max_runs(job)):
            changes = Changes()
            run = policy.start(run, job, runs.gaps(job.id), self._now_us, calendar, changes)
            run.progress.advance(self._allowances[job.id], self._now_us)
            write(changes)
            self._write([run])
            if (following := runs.lock_first_waiting(job.id)) and following.progress.round > 1:
                runs.save([(following, self._now_us, None)])
        else:
            runs.save([(run, self._now_us + policy.PLACELESS_US, None)])

    def _give_places_back(self, displaced_rows: list[int], jobs: dict[int, QueueRow]) -> None:
        """Finds places for runs that gave way and now have more to do. One that gets none is due later."""
        for run in sorted(runs.lock(displaced_rows).values(), key=lambda run: run.run_id):
            if runs.find_place(run, policy.max_runs(jobs[run.job_id]) if run.job_id in jobs else 1):
                run.progress.take_place()
                run.progress.advance(self._allowances[run.job_id], self._now_us)
                self._write([run])

    def _write(self, changed: list[Run]) -> None:
        """In this order, because a channel's task may be given a summary of the run."""
        tasks.keep_results(changed)
        runs.save(
            [(run, run.next_look_us(self._now_us, self._allowances[run.job_id]), None) for run in changed]
        )
        tasks.queue(changed)
        for run in changed:
            self._wake |= any(run.progress.graph.steps[task.step].channel for task in run.progress.tasks)
        self._wake_if_wanted()

    def _wake_if_wanted(self) -> None:
        if self._wake:
            tasks.wake()
