"""A model of closing the books: three jobs add up the same entries, while an operator does things at random.

Whatever happens, each job's total must be the count of the entries in the time that it has covered, and all
other time must be a reported gap or still to come. ledger.sql has those rules.
"""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from psycopg import errors

Sql = Callable[..., list[Any]]
"""Runs a statement with its arguments on an autocommit connection, and returns any rows."""

JOB, CATCH_UP, WORKFLOW = NAMES = "ledger-job", "ledger-catch-up", "ledger-workflow"
ROLL_UP = "SELECT ledger.roll_up(pgrelay.period())"

_SPECS = ("0.3 seconds", "0.45 seconds", "* * * * * *")
_SCHEDULE_JOB = "SELECT pgrelay.schedule_job(%s, %s, %s, p_catch_up := %s, p_max_retries := %s, p_log := %s)"
# The step that counts comes last, because ledger.sql takes time that was counted to be covered.
_SCHEDULE_WORKFLOW = """
    SELECT pgrelay.schedule_workflow(
        %s, %s, ARRAY[pgrelay.step('check', 'SELECT ledger.fail_at_times()'), pgrelay.step('count', %s)],
        p_catch_up := %s, p_max_runs := %s)"""
_BACKFILL = """
    SELECT pgrelay.backfill(%s, now() - %s * interval '1 s', now() - %s * interval '1 s', p_exact := %s)"""
_RETRY = """
    SELECT pgrelay.retry(run_id) FROM (
        SELECT run_id FROM pgrelay.runs WHERE name = %s AND status = 'error'
        ORDER BY run_id DESC OFFSET %s LIMIT 1) AS failed"""
_HURRY_RETRIES = """
    UPDATE pgrelay.queue SET run_at = now() WHERE id IN (
        SELECT r.id FROM pgrelay.queue AS r JOIN pgrelay.queue AS j ON j.id = r.job_id
        WHERE j.job_name ~ '^ledger' AND r.run_id IS NULL AND r.run_at > now() FOR UPDATE OF r SKIP LOCKED)"""
_GAPS = "SELECT name, gaps FROM pgrelay.coverage WHERE name ~ '^ledger' AND NOT isempty(gaps)"
_MISSED = "SELECT subject, hint FROM pgrelay.problems WHERE kind = 'missed' AND subject ~ '^ledger'"
_TOLD = "SELECT kind, array_agg(subject) FROM pgrelay.problems GROUP BY kind"
_REFUSALS = (
    *(errors.InvalidParameterValue, errors.UndefinedObject),
    *(errors.ObjectInUse, errors.ObjectNotInPrerequisiteState),
)


class Ledger:
    def __init__(self, sql: Sql, writers: Sequence[Sql], seed: int, *, is_alone: bool) -> None:
        """`is_alone`: nothing else uses the database, so the operator may purge its log and pause it all."""
        self._sql, self._writers, self._random = sql, writers, random.Random(seed)
        self._actions = [self._register, self._pause, self._resume, self._resume, self._withdraw]
        self._actions += [self._run_by_hand, self._backfill, self._retry] * 2
        self._actions += [self._purge, self._outage] * is_alone
        self._open_writers: set[int] = set()
        self._withdrawn: set[str] = set()
        self._outage_steps = 0
        self.done: Counter[str] = Counter()
        """How often each action was not refused."""

    def set_up(self, run_seconds: float) -> None:
        self._sql(Path(__file__).with_suffix(".sql").read_text())
        self._sql("INSERT INTO ledger.setting VALUES (0.25, %s)", run_seconds)
        for name in NAMES:
            self._register(name)
            self._sql("INSERT INTO ledger.job VALUES (%s, now())", name)

    def step(self) -> None:
        """A writer begins or commits, the operator acts, and the rules are checked."""
        self._write(self._random.randrange(len(self._writers)))
        action, name = self._random.choice(self._actions), self._random.choice(NAMES)
        if self._outage_steps == 1:
            self._sql("SELECT pgrelay.resume_all()")
        self._outage_steps = max(self._outage_steps - 1, 0)
        with suppress(*_REFUSALS):
            action = self._register if name in self._withdrawn else action
            action(name)
            self.done[action.__name__] += 1
        self._sql(_HURRY_RETRIES)
        self.check()

    def check(self) -> None:
        note = "INSERT INTO ledger.violation {} ON CONFLICT DO NOTHING"
        self._sql(note.format("TABLE ledger.wrong"))
        before, told, after = self._sql(_GAPS), dict(self._sql(_TOLD)), self._sql(_GAPS)
        if told.keys() == {"cannot_launch"}:  # A locked table hides every other problem.
            return
        for name, gaps in before:
            if name not in told.get("missed", ()) and (name, gaps) in after:
                self._sql(note.format("VALUES (%s)"), f"{name}: it has a gap, and is not `missed`")

    def stop(self) -> None:
        """Nothing fails any more, and everything is left to run."""
        for writer in self._writers:
            writer("COMMIT")
        self._sql("UPDATE ledger.setting SET failure_share = 0")
        self._stopped_at = self._sql("SELECT now()")[0][0]
        if self._outage_steps:
            self._sql("SELECT pgrelay.resume_all()")
        for name in NAMES:
            self._register(name)
            self._resume(name)

    def is_closed(self) -> bool:
        """Whether every job has covered all time up to stop(). Meanwhile it follows the hints of `missed`."""
        self.check()
        self._sql(_HURRY_RETRIES)
        missed = self._sql(_MISSED)
        for _, hint in missed:
            if remedy := hint.partition("then run ")[2]:
                with suppress(*_REFUSALS):
                    self._sql(remedy)
        closed = "SELECT bool_and(pgrelay.covered(name, tstzrange(registered_at, %s))) FROM ledger.job"
        return not missed and self._sql(closed, self._stopped_at)[0][0]

    def _write(self, number: int) -> None:
        """An entry has the time at which its transaction began, and commits some steps later."""
        if number in self._open_writers:
            self._open_writers.remove(number)
            self._writers[number]("COMMIT")
        else:
            self._writers[number]("BEGIN; INSERT INTO ledger.entry VALUES (now())")
            self._open_writers.add(number)

    def _register(self, name: str) -> None:
        spec, choose = self._random.choice(_SPECS), self._random.choice
        if name == WORKFLOW:
            self._sql(_SCHEDULE_WORKFLOW, name, spec, ROLL_UP, *choose([(False, 1), (True, 1), (True, 2)]))
        else:
            options = name == CATCH_UP, choose([0, 0, 1]), choose(["all", "errors"])
            self._sql(_SCHEDULE_JOB, name, spec, ROLL_UP, *options)
        self._withdrawn.discard(name)

    def _withdraw(self, name: str) -> None:
        self._withdrawn.add(name)
        self._sql("SELECT pgrelay.unschedule_job(%s)", name)

    def _pause(self, name: str) -> None:
        self._sql("SELECT pgrelay.pause_job(%s)", name)

    def _resume(self, name: str) -> None:
        self._sql("SELECT pgrelay.resume_job(%s)", name)

    def _run_by_hand(self, name: str) -> None:
        self._sql("SELECT pgrelay.run_job_now(%s)", name)

    def _backfill(self, name: str) -> None:
        end = self._random.choice([0, self._random.uniform(0, 8)])
        self._sql(_BACKFILL, name, end + self._random.uniform(0.5, 3), end, self._random.random() < 0.5)

    def _retry(self, name: str) -> None:
        self._sql(_RETRY, name, self._random.randrange(3))

    def _purge(self, _: str) -> None:
        self._sql("SELECT pgrelay.purge_log('0'), pgrelay.purge_queue('0')")

    def _outage(self, _: str) -> None:
        if not self._outage_steps:
            self._outage_steps = self._random.randint(2, 8)
            self._sql("SELECT pgrelay.pause_all()")


def violations(sql: Sql) -> list[str]:
    """All that was ever seen to be wrong. Nothing, in a database that has no ledger."""
    if sql("SELECT to_regnamespace('ledger') IS NULL")[0][0]:
        return []
    return [words for (words,) in sql("TABLE ledger.violation UNION TABLE ledger.wrong ORDER BY 1")]
