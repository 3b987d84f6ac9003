"""How far a run has got, and what follows when one of its tasks ends.

A run's state is a JSON object. It is rewritten after every task, so it is kept small whatever the graph:

    steps          a letter for each step
    has_ready      some waiting steps have nothing to wait for but a pass with allowance left
    unqueued       the next task of each step that has begun and waits for such a pass
    fans           by step, its list of items and how many of them have started, are open and have failed,
                   with the values of the first that failed
    after_failure  the p_always steps that ran although a step before them had failed
    skip           the steps that retry_workflow() was told to leave out
    failure        the message, SQLSTATE and any detail of the first step that failed
    stop           the status and the message that it is being stopped with
    round          1, and one more for each retry_workflow()
    sent_anew      by channel's step, the latest round that was to send it as new work and not as a repeat
    began_us       when its first round started
    gave_way       an earlier run has taken its place under p_max_runs, so it can only go on waiting

It also carries what waits.py describes, and these facts from the run's launch:

    graph, name, cause, skipped_slots
    last_of        the job's spec, if this is its last occurrence
    again          it is of a backfill with p_again
    place          the workflow's p_server and p_database
    atomic_steps, batch_steps, role_default_steps
                   whether the workflow has p_atomic, p_batch and p_role_defaults
"""

import json
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from pg_relay_server.dispatch.protocol import Result
from pg_relay_server.schedules.errors import quoted
from pg_relay_server.workflow.policy.allowance import Allowance
from pg_relay_server.workflow.policy.graph import (
    DELAY,
    FOR_EACH,
    MAX_ITEM_BYTES,
    SIGNAL,
    WAIT_FOR,
    WHEN,
    WORK,
    Graph,
)
from pg_relay_server.workflow.policy.waits import Waits, timeout_message

State = dict[str, Any]

WAITING, ACTIVE, OK, SKIPPED, ERROR, CANCELLED = "waosec"
# A step that ends before it begins has only its letter, and no result: a failure blocks it, p_skip leaves it
# out, or a stop forestalls it.
BLOCKED, LEFT_OUT, FORESTALLED = "bln"
_LETTERS = {"ok": OK, "skipped": SKIPPED, "error": ERROR, "cancelled": CANCELLED}
_UNSUCCESSFUL = (ERROR, BLOCKED, CANCELLED, FORESTALLED)

_MAX_MESSAGE_CHARACTERS = 2000
_MAX_NAMED_ITEMS = 3
_MAX_SUMMARY_BYTES = 1024 * 1024


class Task(NamedTuple):
    """One queue row's worth of a step."""

    step: int
    phase: str
    item: int = 0
    """Its number in the step's list, from 1."""
    list_id: int | None = None
    since_us: int | None = None
    """When the step's first task began."""
    due_us: int | None = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Task":
        """From its row's options, which leave out the fields that are None."""
        return cls._make(map(options.get, cls._fields))

    def sql_in(self, graph: Graph, is_elsewhere: bool = False) -> str | None:
        """What it runs, which its row refers to and does not copy. None if the row has a payload instead."""
        if self.phase == FOR_EACH and self.list_id is not None:
            return "SELECT 'null'" if is_elsewhere else "SELECT pgrelay._list_items(NULL)"
        return graph.steps[self.step].sql_of(self.phase, is_elsewhere)


class Report(NamedTuple):
    """How a task ended, once it has no retries left. Or, as a result, how a step or an item did."""

    task: Task
    status: str
    message: str | None = None
    sqlstate: str | None = None
    attempts: int = 0
    started_us: int | None = None
    finished_us: int | None = None
    answer: str | None = None
    """As JSON: whether its condition held, or its list with the length and the longest item of that."""
    failed_item: str | None = None
    """The value of an item that failed, cut short."""
    detail: str | None = None
    task_id: int | None = None
    """The task's queue row, by which its output is stored."""


class Progress:
    """Moves one run on. What it decides gathers in `tasks`, to be queued, and `results`, to be kept.

    A report adds at most two results. Only advance() adds tasks, and what it does not reach stays in `state`.
    """

    def __init__(self, graph: Graph, state: State) -> None:
        self.graph = graph
        self._state = state
        self._steps: list[str] = list(state.get("steps") or WAITING * len(graph.steps))
        self._fans: dict[str, State] = state.setdefault("fans", {})
        self._unqueued = deque(Task(*fields) for fields in state.pop("unqueued", ()))
        self._ready: dict[int, None] = {}
        self._has_unlisted_ready: bool = state.pop("has_ready", False)
        self.waits = Waits(state)
        self.tasks: list[Task] = []
        self.results: list[Report] = []

    @property
    def state(self) -> State:
        state = self._state | {"steps": "".join(self._steps)}
        if self._ready or self._has_unlisted_ready:
            state["has_ready"] = True
        if self._unqueued:
            state["unqueued"] = list(self._unqueued)
        return state

    @property
    def is_behind(self) -> bool:
        """Whether advance() has more to do."""
        return bool(self._ready or self._has_unlisted_ready or self._unqueued)

    @property
    def round(self) -> int:
        return int(self._state["round"])

    @property
    def is_stopping(self) -> bool:
        return "stop" in self._state

    @property
    def is_over(self) -> bool:
        return ACTIVE not in self._steps and WAITING not in self._steps

    @property
    def is_idle(self) -> bool:
        """Whether it has nothing to do but wait."""
        return 0 < len(self.waits) == self._steps.count(ACTIVE) and not (
            self._ready or self._has_unlisted_ready
        )

    @property
    def needs_place(self) -> bool:
        return "gave_way" in self._state and not (self.is_idle or self.is_stopping or self.is_over)

    def take_place(self) -> None:
        del self._state["gave_way"]

    def result(self) -> Result:
        """Of a run that is over. A stop that came too late to cut anything short changes nothing."""
        if self.is_stopping and (CANCELLED in self._steps or FORESTALLED in self._steps or not self._steps):
            return Result(*self._state["stop"])
        if "failure" in self._state:
            hint = (
                "pgrelay.workflow_steps shows each step. pgrelay.retry_workflow() goes on from what failed."
            )
            return Result("error", *self._state["failure"])._replace(hint=hint)
        return Result("ok")

    def start(self, now_us: int) -> None:
        self._state.setdefault("began_us", now_us)
        self._has_unlisted_ready = True

    def stop(self, status: str, message: str, sqlstate: str | None = None) -> None:
        """Nothing more starts. The run is over once the tasks that it has have been reported."""
        self._state.setdefault("stop", [status, message, sqlstate])
        self._steps = [FORESTALLED if letter == WAITING else letter for letter in self._steps]
        self._ready, self._has_unlisted_ready = {}, False

    def advance(self, allowance: Allowance, now_us: int) -> None:
        """Ends the waits that are over, begins the steps that are ready, and gives each a task in turn."""
        for number in self.waits.without_task() if self.waits else ():
            if not allowance.is_spent and self._end_wait_if_over(number, now_us):
                allowance.spend()
        if self._has_unlisted_ready and not allowance.is_spent:
            self._list_ready(allowance.rows_left)
        while (self._ready or self._unqueued) and not (allowance.is_spent or self.needs_place):
            task = self._begin(next(iter(self._ready))) if self._ready else self._unqueued.popleft()
            if self.is_stopping:
                allowance.spend()
                self._drop(task)
            elif task.phase in (DELAY, SIGNAL):
                allowance.spend()
                self.waits.begin(task.step, self.graph.steps[task.step], task.phase, now_us, task.since_us)
                self._end_wait_if_over(task.step, now_us)
            else:
                allowance.spend(size_bytes=self._payload_bytes(task))
                self._queue(task)
        self.waits.note_idle(self.is_idle, now_us)

    def take(self, report: Report) -> None:
        task = report.task
        if task.item:
            self._take_item(report)
            return
        report = report._replace(started_us=task.since_us or report.started_us)
        if task.phase == WORK:
            self._end(report)
        elif report.status != "ok":
            self._end(report._replace(message=f"p_{task.phase}: {report.message}", answer=None))
        elif self.is_stopping:
            self._end(report._replace(status="cancelled", answer=None))
        elif task.phase == FOR_EACH:
            self._take_list(report)
        else:
            self._take_condition(report)

    def resume(self, old: Graph, again_from: int | None, skip: Iterable[int]) -> None:
        """Makes a run that is over ready to start again. `old` is its graph as it was until now."""
        anew = self.graph.from_on([] if again_from is None else [again_from])
        unsuccessful = (number for number, letter in enumerate(self._steps) if letter in _UNSUCCESSFUL)
        for number in anew | self.graph.from_on(unsuccessful):
            query = self.graph.steps[number].for_each
            # A step that failed may have reached its receiver, which must be able to tell the repeat.
            is_new_work = number in anew or number in self._state.get("after_failure", ())
            if is_new_work or self.graph.steps[number].signal != old.steps[number].signal:
                self.waits.forget(number)
            if is_new_work and self.graph.steps[number].channel:
                self._state.setdefault("sent_anew", {})[str(number)] = self.round + 1
            if number in anew or self._steps[number] in (OK, SKIPPED, LEFT_OUT) or query is None:
                self._fans.pop(str(number), None)
            elif query != old.steps[number].for_each and str(number) in self._fans:
                self._fans[str(number)]["outdated"] = True
            self._steps[number] = WAITING
        for key in ("after_failure", "failure", "stop", "gave_way", "rested_us"):
            self._state.pop(key, None)
        self._state |= {"skip": list(skip), "round": self.round + 1}

    def _list_ready(self, count: int) -> None:
        """Looks for the ready steps, but no further than the first `count` and one more."""
        for number in [number for number, letter in enumerate(self._steps) if letter == WAITING]:
            if len(self._ready) > count:
                return
            self._reach([number])
        self._has_unlisted_ready = False

    def _reach(self, numbers: Iterable[int]) -> None:
        """Ends or makes ready each of these steps that has nothing left to wait for, and so on after them."""
        pending = dict.fromkeys(list(numbers)[::-1])
        while pending:
            number, _ = pending.popitem()
            before = reversed(self.graph.before[number])
            if self._steps[number] != WAITING or any(self._steps[n] in (WAITING, ACTIVE) for n in before):
                continue
            if self._follows_failure(number):
                if self.graph.steps[number].always:
                    self._state["after_failure"] = sorted({*self._state.get("after_failure", ()), number})
                else:
                    self._steps[number] = BLOCKED
            if self._steps[number] == WAITING and number in self._state.get("skip", ()):
                self._steps[number] = LEFT_OUT
            if self._steps[number] == WAITING:
                self._ready[number] = None
            else:
                pending |= dict.fromkeys(self.graph.following[number][::-1])

    def _follows_failure(self, number: int) -> bool:
        after_failure = self._state.get("after_failure", ())
        return any(self._steps[n] in _UNSUCCESSFUL or n in after_failure for n in self.graph.before[number])

    def _begin(self, number: int) -> Task:
        """Returns the ready step's first task."""
        del self._ready[number]
        self._steps[number] = ACTIVE
        if fan := self._fans.get(str(number)):  # It is resumed part-way through its items.
            return Task(number, FOR_EACH, list_id=None if "outdated" in fan else fan["list"])
        return Task(number, self.graph.steps[number].phase_after(None))

    def _queue(self, task: Task) -> None:
        self.tasks.append(task)
        if task.item:
            fan = self._fans[str(task.step)]
            fan["open"] += 1
            fan["started"] += 1
            if self._has_room(task.step):
                self._unqueued.append(task._replace(item=task.item + 1))

    def _drop(self, task: Task) -> None:
        """For a task that the run was stopped too soon to queue."""
        if task.item:
            self._end_fan_if_idle(task.step, None)
        else:
            self._end(Report(task, "cancelled", started_us=task.since_us))

    def _payload_bytes(self, task: Task) -> int:
        """The most that the task's row can hold."""
        step = self.graph.steps[task.step]
        if task.phase != WORK:
            return 0
        if step.payload is not None:
            return 0 if step.channel is None else len(step.payload)
        return self._fans[str(task.step)].get("longest", MAX_ITEM_BYTES) if task.item else _MAX_SUMMARY_BYTES

    def _take_condition(self, report: Report) -> None:
        task, step = report.task._replace(since_us=report.started_us), self.graph.steps[report.task.step]
        holds, now_us = report.answer == "true", report.finished_us or 0
        report = report._replace(answer=None)
        if holds:
            self._go_on(report)
        elif task.phase == WHEN:
            self._end(report._replace(status="skipped", message="p_when is not true"))
        else:
            began_us = now_us if step.delay or step.signal else task.since_us or now_us
            self.waits.begin(task.step, step, WAIT_FOR, began_us, task.since_us)
            if self.waits.has_run_out(task.step, now_us):
                self._time_out(report)
            else:
                self._unqueued.append(task._replace(due_us=self.waits.next_check_us(task.step, now_us)))

    def _end_wait_if_over(self, number: int, now_us: int) -> bool:
        """For a delay or a signal. A signal sent in time counts, however late this pass is."""
        is_met = self.waits.is_met(number, now_us)
        if not (is_met or self.is_stopping or self.waits.has_run_out(number, now_us)):
            return False
        wait = self.waits.end(number)
        report = Report(Task(number, wait["phase"]), "ok", None, None, 1, wait["step_us"], now_us)
        if self.is_stopping:
            self._end(report._replace(status="cancelled", message=self._state["stop"][1]))
        else:
            (self._go_on if is_met else self._time_out)(report)
        return True

    def _go_on(self, report: Report) -> None:
        """After a condition that held, or a wait that is over. A step may have no work of its own."""
        number, step = report.task.step, self.graph.steps[report.task.step]
        phase = step.phase_after(report.task.phase)
        if phase == WORK and step.payload is None and step.channel is None:
            self._end(report)
        else:
            self.waits.end(number)
            self._unqueued.append(Task(number, phase, since_us=report.started_us))

    def _time_out(self, report: Report) -> None:
        message = timeout_message(self.graph.steps[report.task.step], report.task.phase)
        self._end(report._replace(status="error", message=message, sqlstate="57014"))

    def _take_list(self, report: Report) -> None:
        if report.answer is None:
            self._end(report._replace(status="error", message="p_for_each: its rows were not handed over"))
            return
        list_id, length, *longest = json.loads(report.answer)  # An answer from 0.2.0 has no third element.
        key = str(report.task.step)
        if not length and self.graph.steps[report.task.step].databases and key not in self._fans:
            message = "p_databases matches no database that accepts connections"
            self._end(report._replace(status="error", message=message, sqlstate="3D000", answer=None))
            return
        # Items that succeeded in the rounds since `kept_since` are not on the list, and still count.
        kept_since = self._fans.get(key, {}).get("kept_since", self.round)
        self._fans[key] = {"list": list_id, "length": length, "started": 0, "open": 0, "ok": 0, "failed": 0}
        self._fans[key] |= {"kept_since": kept_since, "since_us": report.started_us}
        self._fans[key]["longest"] = longest[0] if longest else MAX_ITEM_BYTES
        self._fan_out(report, had_room=False)

    def _take_item(self, report: Report) -> None:
        fan = self._fans[str(report.task.step)]
        had_room = self._has_room(report.task.step)
        self.results.append(report)
        fan["open"] -= 1
        if report.status == "ok":
            fan["ok"] += 1
        elif report.status == "error":
            fan["failed"] += 1
            fan.setdefault("failure", _failure(_shortened(report.message), report))
            if fan["failed"] <= _MAX_NAMED_ITEMS:
                name = "NULL" if report.failed_item is None else quoted(report.failed_item)
                fan.setdefault("failed_items", []).append(name)
        self._fan_out(report, had_room)

    def _has_room(self, number: int) -> bool:
        """Whether the step may start another item. If so, and the run goes on, that item is in `unqueued`."""
        fan = self._fans[str(number)]
        return bool(fan["open"] < self.graph.steps[number].max_parallel and fan["started"] < fan["length"])

    def _fan_out(self, latest: Report, had_room: bool) -> None:
        """Keeps p_max_parallel items going. One that fails holds no other back."""
        number = latest.task.step
        fan = self._fans[str(number)]
        if self.is_stopping or not self._has_room(number):
            self._end_fan_if_idle(number, latest.finished_us)
        elif not had_room:
            self._unqueued.append(Task(number, WORK, fan["started"] + 1, fan["list"]))

    def _end_fan_if_idle(self, number: int, finished_us: int | None) -> None:
        fan = self._fans[str(number)]
        if fan["open"]:
            return
        self._unqueued = deque(task for task in self._unqueued if task.step != number)
        whole = Report(Task(number, WORK), "ok", None, None, 1, fan["since_us"], finished_us)
        if fan["ok"] + fan["failed"] < fan["length"]:
            whole = whole._replace(status="cancelled")
        elif fan["failed"]:
            message, sqlstate, *detail = fan["failure"]
            items = _items_that_failed(fan["failed"], fan.get("failed_items", []))
            whole = whole._replace(status="error", message=f"{items}: {message}", sqlstate=sqlstate)
            whole = whole._replace(detail=detail[0] if detail else None)
        self._end(whole)

    def _end(self, result: Report) -> None:
        number = result.task.step
        self._steps[number] = _LETTERS[result.status]
        self.waits.end(number)
        self.results.append(result._replace(task=Task(number, WORK)))
        if result.status == "error" or (result.status == "cancelled" and not self.is_stopping):
            message = f'step "{self.graph.steps[number].name}" failed: {_shortened(result.message)}'
            self._state.setdefault("failure", _failure(message, result))
        self._reach(self.graph.following[number])


def _failure(message: str, report: Report) -> list[str | None]:
    return [message, report.sqlstate, *([_shortened(report.detail)] if report.detail else [])]


def _items_that_failed(count: int, names: list[str]) -> str:
    listed = ", ".join(names if len(names) == count else [*names, "..."])
    return f"item {listed} failed" if count == 1 else f"{count} items failed ({listed}); the first"


def _shortened(message: str | None) -> str:
    return (message or "no message")[:_MAX_MESSAGE_CHARACTERS]
