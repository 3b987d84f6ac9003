"""The rules of a run's progress, with no database. Each pass reads the state from JSON, as a poll does."""

import json
import random
from collections import Counter

import pytest

from pg_relay_server.workflow.policy.allowance import Allowance
from pg_relay_server.workflow.policy.graph import FOR_EACH, WHEN, WORK, Graph
from pg_relay_server.workflow.policy.progress import Progress, Report, Task
from pg_relay_server.workflow.policy.runs import STOPPING_US, Run

MOST = Allowance(1).rows_left


def step(name, after=(), **options):
    return {"name": str(name), "after": [str(each) for each in after], "payload": "SELECT 1"} | options


def fan(name, max_parallel, **options):
    return step(name, for_each="TABLE t", max_parallel=max_parallel, **options)


def listed(number, length, longest=1):
    return Report(Task(number, FOR_EACH), "ok", answer=json.dumps([7, length, longest]))


class Passes:
    def __init__(self, *steps, state=None):
        self.graph = Graph(steps)
        self.last = Progress(self.graph, state or {"round": 1})
        if state is None:
            self.last.start(1)

    def make(self, *reports, rows=MOST, stop=False, now_us=1):
        """Returns the tasks that the pass queues."""
        self.last = Progress(self.graph, json.loads(json.dumps(self.last.state)))
        if stop:
            self.last.stop("cancelled", "by a test")
        for report in reports:
            self.last.take(report)
        allowance = Allowance(0)
        allowance.rows_left = rows
        self.last.advance(allowance, now_us)
        return self.last.tasks

    def catch_up(self):
        tasks = []
        while self.last.is_behind:
            queued = self.make()
            assert len(queued) <= MOST
            tasks += queued
        return tasks


def test_a_wide_graph_is_queued_a_part_at_a_time_and_its_state_stays_small():
    run = Passes(*map(step, range(1000)))
    first = run.make()
    assert (len(first), len(json.dumps(run.last.state)) < 1100) == (MOST, True)
    assert [task.step for task in first + run.catch_up()] == list(range(1000))


def test_lists_take_turns_and_each_stops_at_its_max_parallel():
    run = Passes(fan("a", 1000), fan("b", 30))
    run.make()
    first = run.make(listed(0, 5000), listed(1, 5000))
    assert Counter(task.step for task in first) == {0: MOST // 2, 1: MOST // 2}
    tasks = first + run.catch_up()
    assert [task.item for task in tasks if task.step == 0] == list(range(1, 1001))
    assert [task.item for task in tasks if task.step == 1] == list(range(1, 31))
    assert run.make(Report(first[1], "ok")) == [Task(1, WORK, 31, 7)]


@pytest.mark.parametrize("payload", ["x" * 2**20, None], ids=["given", "summary"])
def test_a_pass_queues_one_large_message(payload):
    run = Passes(*(step(n, channel="ops", payload=payload, when="true") for n in range(3)))
    conditions = run.make()
    assert [task.phase for task in conditions] == [WHEN] * 3
    assert len(run.make(*(Report(task, "ok", answer="true") for task in conditions))) == 1
    assert [len(run.make()) for _ in range(3)] == [1, 1, 0]


@pytest.mark.parametrize(("longest", "queued"), [(10, MOST), (65536, 3)])
def test_items_that_are_their_own_payload_count_by_their_size(longest, queued):
    run = Passes(fan("a", 1000, payload=None))
    run.make()
    assert len(run.make(listed(0, 1000, longest))) == queued


def test_steps_that_never_begin_need_no_results():
    failed, stopped = (Passes(step(0), *(step(n, [0]) for n in range(1, 1000))) for _ in range(2))
    failed.make(Report(failed.make()[0], "error", "no"))
    stopped.make(Report(stopped.make()[0], "ok"), stop=True)
    for run, status in ((failed, "error"), (stopped, "cancelled")):
        assert (run.last.is_over, run.last.result().status, len(run.last.results)) == (True, status, 1)


def test_a_stop_ends_the_steps_whose_next_task_was_not_yet_queued():
    run = Passes(fan("a", 5), step("b", when="true"))
    _, condition = run.make()
    assert run.make(listed(0, 9), Report(condition, "ok", answer="true"), rows=0) == []
    assert run.make(stop=True) == []
    assert (run.last.is_over, [result.status for result in run.last.results]) == (True, ["cancelled"] * 2)


def test_a_run_stored_part_way_through_a_list_by_the_last_release_goes_on():
    items = {"list": 7, "length": 3, "started": 2, "open": 2, "ok": 0, "failed": 0, "since_us": 1}
    state = {"round": 1, "steps": "aw", "fans": {"0": items}}
    run = Passes(fan("a", 2, payload=None), step("b", ["a"]), state=state)
    first, second, third = (Task(0, WORK, item, 7) for item in (1, 2, 3))
    assert (run.make(), run.make(Report(first, "ok"))) == ([], [third])
    assert run.make(Report(second, "ok"), Report(third, "ok")) == [Task(1, WORK)]


def test_a_run_is_due_at_once_only_while_a_pass_has_left_it_work():
    passes, spent = Passes(*map(step, range(MOST + 1))), Allowance(1)
    spent.spend(MOST)

    def next_look(allowance, **told):
        passes.make(**told)
        return Run(1, 1, 1, passes.last, 0, None, 1, None).next_look_us(100, allowance)

    assert [next_look(spent), next_look(spent)] == [100, None]
    assert [next_look(spent, stop=True), next_look(Allowance(1))] == [100, 100 + STOPPING_US]


@pytest.mark.parametrize("seed", range(50))
def test_the_allowance_changes_neither_what_runs_nor_how_it_ends(seed):
    chance, steps = random.Random(seed), []
    for n in range(chance.randint(1, 12)):
        options = {
            "after": chance.sample(range(n), min(n, chance.randint(0, 2))),
            "always": chance.random() < 0.3,
        }
        options["when"] = "x" if chance.random() < 0.3 else None
        steps.append(fan(n, chance.randint(1, 4), **options) if chance.random() < 0.4 else step(n, **options))

    def report_of(task):
        fate = random.Random(f"{seed} {task.step} {task.phase} {task.item}")
        if task.phase == FOR_EACH:
            return listed(task.step, fate.randint(0, 6))
        return Report(task, "ok" if fate.random() < 0.9 else "error", answer=json.dumps(fate.random() < 0.8))

    def outcome(rows):
        run, queued, done = Passes(*steps), [], Counter()
        while not run.last.is_over:
            assert queued or run.last.is_behind
            ended = [queued.pop(chance.randrange(len(queued))) for _ in range(chance.randint(0, len(queued)))]
            done.update(ended)
            queued += run.make(*map(report_of, ended), rows=chance.choice(rows))
            at_once = Counter(task.step for task in queued)
            assert all(count <= run.graph.steps[number].max_parallel for number, count in at_once.items())
        assert not queued
        return run.last.state["steps"], done

    assert outcome([0, 1, 2]) == outcome([1000])


def test_a_condition_is_checked_less_often_as_its_wait_grows():
    run, now_us, pauses = Passes(step("a", wait_for="x")), 10**6, []
    (task,) = run.make()
    for _ in range(11):
        (task,) = run.make(Report(task, "ok", started_us=now_us, finished_us=now_us, answer="false"))
        pauses.append((task.due_us - now_us) // 10**6)
        now_us = task.due_us
    assert pauses == [5, 5, 5, 7, 11, 16, 25, 37, 56, 60, 60]


def test_a_resumption_repeats_a_delay_only_for_a_step_that_is_done_anew():
    run = Passes(step("a", delay="x", delay_us=100))
    assert (run.make(now_us=1), run.make(now_us=100)) == ([], [])
    assert len(run.make(now_us=101)) == 1
    for again_from, queued in ((None, 1), (0, 0)):
        run.make(Report(Task(0, WORK), "error"))
        run.last.resume(run.graph, again_from, [])
        run.last.start(200)
        assert len(run.make(now_us=200)) == queued


def test_many_waits_that_end_together_end_a_part_at_a_time():
    run = Passes(*(step(n, payload=None, delay="x", delay_us=100) for n in range(100)))
    run.catch_up()
    run.make(now_us=500)
    assert (len(run.last.results), min(run.last.waits.ends_us(500))) == (MOST, 101)
