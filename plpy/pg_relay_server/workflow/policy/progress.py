"""How far a run has got, and what follows when one of its tasks ends.

A run's state is a JSON object. It is rewritten after every task, so it is kept small whatever the graph:

    steps          a letter for each step
    fans           by step, its list of items and how many of them have started, are open and have failed,
                   with the values of the first that failed
    after_failure  the p_always steps that ran although a step before them had failed
    skip           the steps that retry_workflow() was told to leave out
    failure        the message, SQLSTATE and any detail of the first step that failed
    stop           the status and the message that it is being stopped with
    round          1, and one more for each retry_workflow()
    sent_anew      by channel's step, the latest round that was to send it as new work and not as a repeat
    began_us       when its first round started

It also carries the run's `graph`, `name` and `cause`, and in `last_of` a spec that ends with it.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from pg_relay_server.dispatch.policy.rows import SECOND_US
from pg_relay_server.dispatch.protocol import Result
from pg_relay_server.schedules.errors import quoted
from pg_relay_server.workflow.policy.graph import FOR_EACH, WAIT_FOR, WHEN, WORK, Graph

State = dict[str, Any]

WAITING, ACTIVE, OK, SKIPPED, ERROR, BLOCKED, CANCELLED = "waosebc"
_LETTERS = {"ok": OK, "skipped": SKIPPED, "error": ERROR, "blocked": BLOCKED, "cancelled": CANCELLED}
_UNSUCCESSFUL = (ERROR, BLOCKED, CANCELLED)

CHECK_EVERY_US = 5 * SECOND_US
_MAX_MESSAGE_CHARACTERS = 2000
_MAX_NAMED_ITEMS = 3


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
    """As JSON: its output, whether its condition held, or its list and the length of that."""
    failed_item: str | None = None
    """The value of an item that failed, cut short."""
    detail: str | None = None


class Progress:
    """Moves one run on. What it decides gathers in `tasks`, to be queued, and `results`, to be kept."""

    def __init__(self, graph: Graph, state: State) -> None:
        self.graph = graph
        self._state = state
        self._steps: list[str] = list(state.get("steps") or WAITING * len(graph.steps))
        self._fans: dict[str, State] = state.setdefault("fans", {})
        self.tasks: list[Task] = []
        self.results: list[Report] = []

    @property
    def state(self) -> State:
        return self._state | {"steps": "".join(self._steps)}

    @property
    def round(self) -> int:
        return int(self._state["round"])

    @property
    def is_stopping(self) -> bool:
        return "stop" in self._state

    @property
    def is_over(self) -> bool:
        return ACTIVE not in self._steps and WAITING not in self._steps

    def result(self) -> Result:
        """Of a run that is over. A stop that came too late to cut anything short changes nothing."""
        if self.is_stopping and (CANCELLED in self._steps or not self._steps):
            return Result(*self._state["stop"])
        if "failure" in self._state:
            hint = (
                "pgrelay.workflow_steps shows each step. pgrelay.retry_workflow() goes on from what failed."
            )
            return Result("error", *self._state["failure"])._replace(hint=hint)
        return Result("ok")

    def start(self, now_us: int) -> None:
        self._state.setdefault("began_us", now_us)
        self._reach(range(len(self._steps)))

    def stop(self, status: str, message: str, sqlstate: str | None = None) -> None:
        """Nothing more starts. The run is over once the tasks that it has have been reported."""
        self._state.setdefault("stop", [status, message, sqlstate])
        for number, letter in enumerate(self._steps):
            if letter == WAITING:
                self._settle(Report(Task(number, WORK), "cancelled"))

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
            if is_new_work and self.graph.steps[number].channel:
                self._state.setdefault("sent_anew", {})[str(number)] = self.round + 1
            if number in anew or self._steps[number] in (OK, SKIPPED) or query is None:
                self._fans.pop(str(number), None)
            elif query != old.steps[number].for_each and str(number) in self._fans:
                self._fans[str(number)]["outdated"] = True
            self._steps[number] = WAITING
        for key in ("after_failure", "failure", "stop"):
            self._state.pop(key, None)
        self._state |= {"skip": list(skip), "round": self.round + 1}

    def _reach(self, numbers: Iterable[int]) -> None:
        """Deals with each of these steps that has nothing left to wait for, and with what that frees."""
        pending = list(numbers)[::-1]
        while pending:
            number = pending.pop()
            before = self.graph.before[number]
            if self._steps[number] != WAITING or any(self._steps[n] in (WAITING, ACTIVE) for n in before):
                continue
            if status := self._begin(number):
                self._settle(Report(Task(number, WORK), status))
                pending += self.graph.following[number][::-1]

    def _begin(self, number: int) -> str | None:
        """Queues the step's first task, or returns the status that it ends with at once."""
        step, after_failure = self.graph.steps[number], self._state.get("after_failure", ())
        if any(self._steps[n] in _UNSUCCESSFUL or n in after_failure for n in self.graph.before[number]):
            if not step.always:
                return "blocked"
            self._state["after_failure"] = [*after_failure, number]
        if number in self._state.get("skip", ()):
            return "skipped"
        self._steps[number] = ACTIVE
        if fan := self._fans.get(str(number)):  # It is resumed part-way through its items.
            self.tasks.append(Task(number, FOR_EACH, list_id=None if "outdated" in fan else fan["list"]))
        else:
            self.tasks.append(Task(number, step.phase_after(None)))
        return None

    def _take_condition(self, report: Report) -> None:
        task, step = report.task._replace(since_us=report.started_us), self.graph.steps[report.task.step]
        holds, now_us = report.answer == "true", report.finished_us or 0
        report = report._replace(answer=None)
        deadline_us = step.timeout_us and (task.since_us or now_us) + step.timeout_us
        if holds and step.phase_after(task.phase) == WORK and step.payload is None and step.channel is None:
            self._end(report)
        elif holds:
            self.tasks.append(task._replace(phase=step.phase_after(task.phase), due_us=None))
        elif task.phase == WHEN:
            self._end(report._replace(status="skipped", message="p_when is not true"))
        elif deadline_us and now_us >= deadline_us:
            message = f"p_{WAIT_FOR} was still not true after {(step.timeout_us or 0) / SECOND_US:g} s"
            self._end(report._replace(status="error", message=message, sqlstate="57014"))
        else:
            next_us = now_us + CHECK_EVERY_US
            self.tasks.append(task._replace(due_us=min(next_us, deadline_us or next_us)))

    def _take_list(self, report: Report) -> None:
        if report.answer is None:
            self._end(report._replace(status="error", message="p_for_each: its rows were not handed over"))
            return
        list_id, length = json.loads(report.answer)
        key = str(report.task.step)
        # Items that succeeded in the rounds since `kept_since` are not on the list, and still count.
        kept_since = self._fans.get(key, {}).get("kept_since", self.round)
        self._fans[key] = {"list": list_id, "length": length, "started": 0, "open": 0, "ok": 0, "failed": 0}
        self._fans[key] |= {"kept_since": kept_since, "since_us": report.started_us}
        self._fan_out(report)

    def _take_item(self, report: Report) -> None:
        fan = self._fans[str(report.task.step)]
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
        self._fan_out(report)

    def _fan_out(self, latest: Report) -> None:
        """Keeps p_max_parallel items going. One that fails holds no other back."""
        number = latest.task.step
        fan, most = self._fans[str(number)], self.graph.steps[number].max_parallel
        while fan["open"] < most and fan["started"] < fan["length"] and not self.is_stopping:
            fan["open"] += 1
            fan["started"] += 1
            self.tasks.append(Task(number, WORK, fan["started"], fan["list"]))
        if fan["open"]:
            return
        whole = Report(Task(number, WORK), "ok", None, None, 1, fan["since_us"], latest.finished_us)
        if fan["ok"] + fan["failed"] < fan["length"]:
            whole = whole._replace(status="cancelled")
        elif fan["failed"]:
            message, sqlstate, *detail = fan["failure"]
            items = _items_that_failed(fan["failed"], fan.get("failed_items", []))
            whole = whole._replace(status="error", message=f"{items}: {message}", sqlstate=sqlstate)
            whole = whole._replace(detail=detail[0] if detail else None)
        self._end(whole)

    def _end(self, result: Report) -> None:
        self._settle(result)
        self._reach(self.graph.following[result.task.step])

    def _settle(self, result: Report) -> None:
        number = result.task.step
        self._steps[number] = _LETTERS[result.status]
        self.results.append(result._replace(task=Task(number, WORK)))
        if result.status == "error" or (result.status == "cancelled" and not self.is_stopping):
            message = f'step "{self.graph.steps[number].name}" failed: {_shortened(result.message)}'
            self._state.setdefault("failure", _failure(message, result))


def _failure(message: str, report: Report) -> list[str | None]:
    return [message, report.sqlstate, *([_shortened(report.detail)] if report.detail else [])]


def _items_that_failed(count: int, names: list[str]) -> str:
    listed = ", ".join(names if len(names) == count else [*names, "..."])
    return f"item {listed} failed" if count == 1 else f"{count} items failed ({listed}); the first"


def _shortened(message: str | None) -> str:
    return (message or "no message")[:_MAX_MESSAGE_CHARACTERS]
