"""Running files of definitions in one transaction, and telling what that changed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psycopg

from pg_relay.client import definitions, differences
from pg_relay.client.database import Database, QueryFailed
from pg_relay.client.definitions import Definition, Key
from pg_relay.client.differences import Change
from pg_relay.client.sql_files import Statement
from pg_relay.connection import message_of
from pg_relay.failure import Failure

_TOLD = "RL017"  # The SQLSTATE of the messages of _tell_apply(), which lists the verdicts.
_WHY_SKIPPED = {
    "past": "its time has passed",
    "ended": "its spec has no occurrence left",
    "expired": "its p_expire_at has passed",
}
_APPLYING = """
    SELECT pg_catalog.set_config('pgrelay.applying', 'on', true),
           pg_catalog.set_config('pgrelay.skipped_jobs', %s, true)"""


@dataclass(frozen=True)
class Report:
    changes: list[Change]
    remarks: list[str]
    """Warnings and notices. The server's have the place of their statement."""


def apply(db: Database, files: list[list[Statement]], prune: str | None, dry_run: bool) -> Report:
    if prune is not None and not any(files):
        raise Failure("the input is empty, so --prune would withdraw every match", "Nothing was changed.")
    with db.writing() as connection:
        before = definitions.Snapshot(db)
        script = _Script(connection)
        for statements in files:
            script.run(statements)
        connection.execute("SET CONSTRAINTS ALL IMMEDIATE")
        present = [] if prune is None else definitions.read(db)
        matching = [] if prune is None else _matching(db, present, prune)
        if prune is not None and not matching:
            script.remarks.append(
                f"warning: --prune {prune} matches nothing. * is any text, and ? one character."
            )
        names = set(db.row("SELECT pgrelay._changed_names() AS names")["names"])
        names |= {name for _, name in script.listed} | {each.name for each in matching}
        old = before.read(names)
        # What someone else has registered meanwhile was never weighed against the files.
        unlisted = {each.key for each in old} - script.listed
        kept = _prune(db, [each for each in matching if each.key in unlisted], present)
        new = definitions.read(db, names)
        if dry_run:
            raise psycopg.Rollback
    return Report([*differences.between(old, new), *kept, *_left_alone(script, new)], script.remarks)


class _Script:
    """Runs statements, and gathers what the server says of the definitions that they name."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.remarks: list[str] = []
        self.listed: set[Key] = set()
        """Registered or altered."""
        self.paused: set[Key] = set()
        self.skipped: dict[str, str] = {}
        """Jobs, each with the reason."""
        self._registered_at: dict[Key, str] = {}
        self._connection = connection

    def run(self, statements: list[Statement]) -> None:
        """One file. It starts with the session's defaults, and its role and settings do not outlast it."""
        self._connection.execute("RESET ALL")
        for statement in statements:
            for notice in self._execute(statement):
                if notice["sqlstate"] == _TOLD:
                    kind, verdict = notice["detail"].split()
                    self._take((kind, notice["message"]), verdict, statement.place)
                else:
                    said = f"{notice['severity']}: {notice['message']}. {notice['hint']}"
                    self.remarks.append(f"{statement.place}: {said.rstrip()}")
        self._connection.execute("RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL")

    def _execute(self, statement: Statement) -> list[dict[str, str]]:
        """Returns its notices."""
        notices: list[dict[str, str]] = []

        def listen(notice: psycopg.errors.Diagnostic) -> None:
            fields = {"sqlstate": notice.sqlstate, "severity": (notice.severity_nonlocalized or "").lower()}
            fields |= {"message": notice.message_primary, "detail": notice.message_detail}
            fields |= {"hint": notice.message_hint}
            notices.append({name: text or "" for name, text in fields.items()})

        self._connection.add_notice_handler(listen)
        try:
            # A pipeline refuses two statements in one, so no COMMIT can slip past the scanner.
            with self._connection.pipeline():
                # Each time, because the file may say RESET ALL.
                self._connection.execute(_APPLYING, [json.dumps(list(self.skipped), ensure_ascii=False)])
                self._connection.execute(statement.sql.encode())
        except psycopg.Error as error:
            line = statement.line + statement.sql.count("\n", 0, int(error.diag.statement_position or 1) - 1)
            hint = " ".join(filter(None, [error.diag.message_hint, "Nothing was changed."]))
            raise Failure(f"{statement.source}:{line}: {message_of(error)}", hint) from None
        finally:
            self._connection.remove_notice_handler(listen)
        return notices

    def _take(self, key: Key, verdict: str, place: str) -> None:
        if verdict == "paused":
            self.paused.add(key)
            return
        self.listed.add(key)
        if verdict == "altered":
            return
        if key in self._registered_at:
            raise Failure(
                f'{place}: {key[0]} "{key[1]}" is already registered at {self._registered_at[key]}',
                "Remove or rename one of the two. Nothing was changed.",
            )
        self._registered_at[key] = place
        if verdict in _WHY_SKIPPED:
            self.skipped[key[1]] = _WHY_SKIPPED[verdict]


def _matching(db: Database, found: list[Definition], pattern: str) -> list[Definition]:
    query = """SELECT name FROM unnest(%(names)s::text[]) AS name
               WHERE name LIKE (SELECT pgrelay._as_like(%(pattern)s))"""
    names = {row["name"] for row in db.rows(query, names=[each.name for each in found], pattern=pattern)}
    return [each for each in found if each.name in names]


def _prune(db: Database, unlisted: list[Definition], present: list[Definition]) -> list[Change]:
    """Channels and servers go last, once their users have. Returns what must be kept."""
    required = _still_required(unlisted, present)
    unlisted = [each for each in unlisted if each.key not in required]
    for kind, call in (
        ("alert", "pgrelay.drop_alert(name)"),
        ("freeze", "pgrelay.drop_freeze(name)"),
        ("job", "(pgrelay.unschedule_job(name)).job_id"),
    ):
        if names := [each.name for each in unlisted if each.key[0] == kind]:
            db.rows(f"SELECT {call} FROM unnest(%(names)s::text[]) AS name", names=names)
    used = definitions.in_working_order([each for each in unlisted if each.kind in ("channel", "server")])
    return [*required.values()] + [
        Change("kept", each.kind, each.name, [reason], is_drift=False)
        for each in reversed(used)
        if (reason := _drop(db, each.kind, each.name))
    ]


def _still_required(unlisted: list[Definition], present: list[Definition]) -> dict[Key, Change]:
    """The unlisted jobs without which a job that stays would never run again."""
    going = {each.key: each for each in unlisted}
    staying = [each for each in present if each.key not in going]
    kept = {}
    while staying:
        job = staying.pop()
        for name in job.requires:
            if other := going.pop(("job", name), None):
                reason = f'job "{job.name}" requires it'
                kept[other.key] = Change("kept", other.kind, name, [reason], is_drift=False)
                staying.append(other)
    return kept


def _drop(db: Database, kind: str, name: str) -> str | None:
    """Returns why it is kept, if it is."""
    failed = "SELECT pgrelay._find_events(%(name)s, 'failed', NULL, 1) AS ids"
    if kind == "channel" and db.row(failed, name=name)["ids"]:
        return "it has failed events, which could no longer be retried"
    try:
        db.rows(f"SELECT pgrelay.drop_{kind}(%(name)s)", name=name)
    except QueryFailed as failure:
        if failure.sqlstate != psycopg.errors.DependentObjectsStillExist.sqlstate:
            raise
        return failure.message
    return None


def _left_alone(script: _Script, after: list[Definition]) -> Iterator[Change]:
    """What the files register, and yet will not run as they say."""
    jobs = {each.name for each in after if each.key[0] == "job"}
    for name, reason in script.skipped.items():
        old = ["the job of that name keeps its old definition"] if name in jobs else []
        yield Change("skipped", "job", name, [reason, *old], is_drift=bool(old))
    for each in after:
        if each.paused and each.key in script.listed and each.key not in script.paused:
            yield Change(
                "paused", each.kind, each.name, ["it stays paused until it is resumed"], is_drift=False
            )
