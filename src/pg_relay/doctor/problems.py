"""The rows of pgrelay.problems, with what only a command can add to them."""

import shlex
from collections.abc import Iterator
from itertools import groupby

from pg_relay.client import state
from pg_relay.client.database import Database, Row
from pg_relay.doctor.finding import Finding, ok, problem

_MOST_OF_A_KIND = 10
# A finding's `check` is the row's kind, except for these, which scripts know by other names.
_CHECKS = {"no_processor": "processors", "node": "nodes", "paused": "channels", "backlog": "overdue"}
_ALL_CLEAR = {"overdue": "Nothing is overdue.", "failing": "No job's last run failed."}


def listed(db: Database) -> Iterator[Finding]:
    rows = state.problems(db, _MOST_OF_A_KIND)
    kinds = {row["kind"] for row in rows}
    rows = [row for row in rows if not _is_said_elsewhere(row, kinds)]
    for (kind, severity), group in groupby(rows, lambda row: (row["kind"], row["severity"])):
        check, alike = _CHECKS.get(kind, kind), list(group)
        for row in alike:
            yield (
                _nobody(db, row)
                if kind == "no_processor"
                else Finding(check, severity, row["message"], _fix(row))
            )
        if (more := alike[0]["of_its_kind"] - _MOST_OF_A_KIND) > 0:
            yield Finding(check, severity, f"And {more:,} more of the kind {kind}.", "See pgrelay.problems.")
    checks = {_CHECKS.get(kind, kind) for kind in kinds}
    yield from (ok(check, message) for check, message in _ALL_CLEAR.items() if check not in checks)


def _is_said_elsewhere(row: Row, kinds: set[str]) -> bool:
    return (row["kind"], row["subject"]) == ("cannot_launch", "privileges") or (
        (row["kind"], row["subject"]) == ("backlog", "pg_relay.adhoc") and "overdue" in kinds
    )


def runs_command(name: str) -> str:
    return shlex.join(["pg_relay", "runs", *["--"] * name.startswith("-"), name])


def _fix(row: Row) -> str:
    is_failing_job = row["kind"] == "failing" and row["channel"] is None
    return f"See {runs_command(row['subject'])}. {row['hint']}" if is_failing_job else str(row["hint"])


def _nobody(db: Database, row: Row) -> Finding:
    refusal = db.login_refusal("pgrelay", None)
    if refusal is None:
        return problem("processors", row["message"], row["hint"])
    return problem(
        "processors",
        f'{row["message"]} Role "pgrelay" cannot log in from here: {refusal}',
        r"Give it a password (\password pgrelay in psql), put that in ~/.pgpass where the Processor runs, "
        f"and connect in a way that pg_hba.conf allows; on Debian that is host=localhost. {row['hint']}",
    )
