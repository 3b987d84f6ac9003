"""Running a file of definitions in one transaction, and telling what that changed."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import psycopg

from pg_relay.client import definitions
from pg_relay.client.database import Database
from pg_relay.client.definitions import Definition
from pg_relay.connection import message_of
from pg_relay.failure import Failure
from pg_relay_server import sql_text

_REGISTERED = "RL017"  # The SQLSTATE of the message that _apply_skips() sends for each job.


@dataclass(frozen=True)
class Statement:
    line: int
    sql: str


@dataclass(frozen=True)
class Change:
    verb: str
    """Added, changed, withdrawn or skipped."""
    kind: str
    name: str
    details: list[str] = field(default_factory=list)


@dataclass
class Report:
    changes: list[Change] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """The server's warnings and notices, each with its line."""


def statements_of(source: str, content: bytes) -> list[Statement]:
    """`source` names the file in errors."""
    text = _decoded(source, content)
    starts = sql_text.statement_starts(text)
    if -1 in starts:
        line = text.count("\n", 0, text.index("/*", max(*starts, 0))) + 1
        raise Failure(f"{source}:{line}: a comment is never closed", "Nothing was changed.")
    found, line, counted_to = [], 1, 0
    for start, end in pairwise([*starts, len(text)]):
        line, counted_to = line + text.count("\n", counted_to, start), start
        found.append(Statement(line, text[start:end]))

    commands = [sql_text.controls_transaction(each.sql) for each in found]
    if commands and commands[0] in ("BEGIN", "START TRANSACTION") and commands[-1] in ("COMMIT", "END"):
        found, commands = found[1:-1], commands[1:-1]
    for each, command in zip(found, commands, strict=True):
        if command:
            hint = "Take it out: the whole file runs in one transaction. Nothing was changed."
            raise Failure(f"{source}:{each.line}: {command} is not allowed here", hint)
    return found


def _decoded(source: str, content: bytes) -> str:
    """Line ends become LF, so that how a file was checked out never changes a job."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", "replace" if is_utf16 else "surrogateescape")
    text = re.sub(r"\r\n?", "\n", text)
    if bad := re.search("[\0\udc80-\udcff]", text):
        line = text.count("\n", 0, bad.start()) + 1
        raise Failure(
            f"{source}:{line}: this is not UTF-8 text", "Save the file as UTF-8. Nothing was changed."
        )
    return text


def apply(db: Database, source: str, statements: list[Statement], prune: str | None, dry_run: bool) -> Report:
    if prune is not None and not statements:
        raise Failure(
            f"{source} is empty, so --prune would withdraw every job that matches", "Nothing was changed."
        )
    report, before = Report(), definitions.read(db)
    with db.writing() as connection:
        verdicts = _run(connection, source, statements, report.remarks)
        if prune is not None:
            pattern = re.compile(".*".join(map(re.escape, re.split(r"[*%]+", prune))), re.DOTALL)
            jobs = {each.name for each in definitions.read(db) if each.kind in ("job", "workflow")}
            if not any(map(pattern.fullmatch, jobs)):
                report.remarks.append(f"warning: --prune {prune} matches no job. Only * and % are wildcards.")
            # One that someone else has registered meanwhile was never weighed against the file.
            unlisted = (jobs & {each.name for each in before}) - set(verdicts)
            names = sorted(filter(pattern.fullmatch, unlisted))
            db.rows(
                "SELECT (pgrelay.unschedule_job(name)).job_id FROM unnest(%(names)s::text[]) AS name",
                names=names,
            )
        report.changes += _differences(before, definitions.read(db))
        report.changes += [
            Change("skipped", "job", name, ["its time has passed"])
            for name, verdict in verdicts.items()
            if verdict == "past"
        ]
        if dry_run:
            raise psycopg.Rollback
    return report


def _run(
    connection: psycopg.Connection[Any], source: str, statements: list[Statement], remarks: list[str]
) -> dict[str, str]:
    """Returns the server's verdict on each job that the file registered."""
    verdicts: dict[str, str] = {}
    place = source

    def listen(notice: psycopg.errors.Diagnostic) -> None:
        if notice.sqlstate == _REGISTERED:
            verdicts[notice.message_primary or ""] = notice.message_detail or ""
        else:
            said = " ".join(filter(None, [f"{notice.message_primary}.", notice.message_hint]))
            remarks.append(f"{place}: {(notice.severity_nonlocalized or 'notice').lower()}: {said}")

    connection.add_notice_handler(listen)
    for statement in statements:
        place = f"{source}:{statement.line}"
        try:
            # Each time, because the file may say RESET ALL.
            connection.execute("SET LOCAL pgrelay.applying = on")
            # A pipeline refuses two statements in one, so no COMMIT can slip past the scanner.
            with connection.pipeline():
                connection.execute(statement.sql.encode())
        except psycopg.Error as error:
            line = statement.line + statement.sql.count("\n", 0, int(error.diag.statement_position or 1) - 1)
            hint = " ".join(filter(None, [error.diag.message_hint, "Nothing was changed."]))
            raise Failure(f"{source}:{line}: {message_of(error)}", hint) from None
    connection.execute("RESET SESSION AUTHORIZATION; RESET ROLE; SET CONSTRAINTS ALL IMMEDIATE")
    return verdicts


def _differences(before: list[Definition], after: list[Definition]) -> Iterator[Change]:
    old, new = ({_key(each): each for each in side} for side in (before, after))
    for key, each in new.items():
        if key not in old:
            yield Change("added", each.kind, each.name)
        elif each != old[key]:
            was, now = _facts(old[key]), _facts(each)
            details = _contrasts(was, now, "default")
            details += [f"step {line}" for line in _contrasts(old[key].steps, each.steps, "none")]
            yield Change("changed", each.kind, each.name, details)
    yield from (Change("withdrawn", each.kind, each.name) for key, each in old.items() if key not in new)


def _contrasts(was: dict[str, str], now: dict[str, str], absent: str) -> list[str]:
    return [
        f"{name}: {was.get(name, absent)} -> {now.get(name, absent)}"
        for name in was | now
        if was.get(name) != now.get(name)
    ]


def _key(definition: Definition) -> tuple[str, str]:
    """Jobs and workflows share their names."""
    return "job" if definition.kind == "workflow" else definition.kind, definition.name


def _facts(definition: Definition) -> dict[str, str]:
    return definition.options | {
        "paused": str(definition.paused).lower(),
        "owner": definition.role or "an admin",
    }
