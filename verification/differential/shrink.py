"""Reduce a mismatch to a simple statement that still shows it when pasted into psql."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timezone

import psycopg

from verification.differential.chains import Chain, Probe
from verification.differential.sessions import Session
from verification.differential.subjects import Invalid, Subject, literal
from verification.differential.survey import Surveys

_REFUSED = "a refusal with SQLSTATE 22023"
_MOST_STEPS = 50


@dataclass(frozen=True)
class Mismatch:
    statement: str
    expected: str
    got: str

    def __str__(self) -> str:
        return f"{self.statement}\n-- expected {self.expected}\n-- got      {self.got}"


@dataclass(frozen=True)
class _Question:
    session: Session
    subject: Subject | Invalid
    call: str
    at: datetime
    answer: tuple[datetime | int | None, ...]
    until: datetime | None = None

    @property
    def expected(self) -> str:
        return _REFUSED if self.call == "refusal" else _show(self.answer)

    @property
    def statement(self) -> str:
        subject, at = self.subject.sql, f"'{self.at}+00'"
        is_value = subject.startswith("pgrelay.")
        spec = f"{subject}::text" if is_value else subject
        match self.call:
            case "refusal" if is_value:
                call = subject
            case "refusal" | "_next_run":
                call = f"pgrelay._next_run({spec}, {at})"
            case "preview":
                call = f"pgrelay.preview({spec}, {len(self.answer)}, {at})"
            case "runs_between":
                call = f"pgrelay.runs_between({subject}, {at}, '{self.answer[-1]}+00')"
            case "skip_past" | "last_within" | "whole_periods":
                after, zone = f"{spec}, pgrelay._instant({at})", literal(self.session.zone)
                edges = " || ' ' || ".join(f"pgrelay._to_micros(r[{n}]::timestamptz)" for n in (1, 2))
                count = f"(pgrelay._ask('count_periods', {after}, {edges}, {zone}))[1]::bigint"
                columns = {
                    "skip_past": "r[1]::bigint, r[2]::timestamptz",
                    "last_within": "r[1]::timestamptz",
                    "whole_periods": f"{count}, r[1]::timestamptz",
                }[self.call]
                reply = f"pgrelay._ask('{self.call}', {after}, pgrelay._instant('{self.until}+00'), {zone})"
                return f"SELECT {columns} FROM {reply} AS r;"
            case name:
                call = f"pgrelay.{name}({subject}, {at})"
        defaults = Session("").settings
        settings = [
            f"set_config('{name}', {literal(value)}, true) AS {name.lower()}"
            for name, value in self.session.settings.items()
            if value != defaults[name]
        ]
        return f"SELECT {call} FROM {', '.join(settings)};"


def shrink(dsn: str, session: Session, chain: Chain, probe: Probe, surveys: Surveys) -> Mismatch:
    answer = (probe.expected,) if probe.count is None else (probe.count, probe.expected)
    if probe.call in ("preview", "runs_between"):
        answer = tuple(chain.occurrences)
    question = _Question(session, chain.subject, probe.call, probe.at, answer, probe.until)
    with psycopg.connect(dsn, autocommit=True) as connection:
        if _ask(connection, question) == question.expected:
            return Mismatch(
                question.statement, question.expected, "that alone, but not among the other cases"
            )
        for _ in range(_MOST_STEPS):
            failing = (
                other for other in _simpler(question, surveys) if _ask(connection, other) != other.expected
            )
            if (simpler := next(failing, None)) is None:
                break
            question = simpler
        return Mismatch(question.statement, question.expected, _ask(connection, question))


def _simpler(question: _Question, surveys: Surveys) -> Iterator[_Question]:
    if question.until:
        return
    sessions = [Session("UTC"), Session(question.session.zone)]
    candidates = [
        replace(question, session=other) for other in sessions if other.settings != question.session.settings
    ]
    if question.call == "refusal":
        yield from candidates
        return
    if question.call in ("preview", "runs_between"):
        candidates += [
            replace(question, call="_next_run", at=at) for at in (question.at, *question.answer[:-1])
        ]
    candidates += [replace(question, subject=subject) for subject in question.subject.simpler()]
    at = question.at.replace(microsecond=0)
    rounder = [
        at.replace(hour=0, minute=0, second=0),
        at.replace(minute=0, second=0),
        at.replace(second=0),
        at,
    ]
    candidates += [replace(question, at=other) for other in rounder if other != question.at]
    for candidate in candidates:
        if answer := _reference_answer(candidate, question, surveys):
            yield replace(candidate, answer=answer)


def _reference_answer(question: _Question, parent: _Question, surveys: Surveys) -> tuple[datetime, ...]:
    """Empty where the reference cannot tell."""
    subject = question.subject
    survey = subject.survey(surveys, question.session.zone)
    if question.call != "prev_run":
        count = len(parent.answer) if question.call in ("preview", "runs_between") else 1
        return tuple(subject.runs(survey, question.at, count))
    # The reference only looks forwards, so start it just short of the answer to the question this came from.
    runs = subject.runs(survey, parent.answer[0] - datetime.resolution, 20)
    earlier = [run for run in runs if run < question.at]
    return tuple(earlier[-1:]) if len(earlier) < len(runs) else ()


def _ask(connection: psycopg.Connection, question: _Question) -> str:
    try:
        answers = [value for row in connection.execute(question.statement, binary=True) for value in row]
    except psycopg.Error as error:
        message = error.diag.message_primary or str(error)
        if (
            question.call == "refusal"
            and error.sqlstate == "22023"
            and not re.search("Traceback|Error:", message)
        ):
            return _REFUSED
        return f"error {error.sqlstate}: {' '.join(message.split())}"
    return _show([_in_utc(answer) for answer in answers])


def _in_utc(answer: object) -> object:
    return answer.astimezone(timezone.utc).replace(tzinfo=None) if isinstance(answer, datetime) else answer


def _show(answers: tuple[object, ...] | list[object]) -> str:
    return (
        ", ".join(f"{answer}+00" if isinstance(answer, datetime) else repr(answer) for answer in answers)
        or "no rows"
    )
