"""`pg_relay status`."""

from itertools import groupby

import click

from pg_relay.cli import options
from pg_relay.cli.terminal import Output, Span, database
from pg_relay.client import state
from pg_relay.client.database import Database, Row, instant
from pg_relay.client.wording import counted, duration

_MOST_LISTED = 10
_MOST_IN_JSON = 1000
_STYLES = {"problem": "bold red", "warning": "yellow"}


@click.command()
@options.dsn_and_json("status")
def status(dsn: str | None, as_json: bool) -> None:
    """Show whether all is well; exit with 1 if it is not."""
    output = Output()
    with database(dsn) as db:
        session = state.session(db)
        report = _report(db, _MOST_IN_JSON if as_json else _MOST_LISTED) | {"standby": session["standby"]}
        if as_json:
            report |= _troubled_jobs(db, report["problems"])
    if as_json:
        output.json(report)
    else:
        verdict = ("Healthy", "bold green") if report["healthy"] else ("Unhealthy", "bold red")
        output.line(verdict, f': database "{db.name}" at {db.address}')
        if report["processors"] is not None:
            output.line()
            _show_state(output, report, session)
        _show_problems(output, report["problems"])
    raise SystemExit(0 if report["healthy"] else 1)


def _report(db: Database, most: int) -> Row:
    report = state.health(db, most) | {"database": db.name}
    if report["processors"] is None:  # One of our tables is locked, and the rest would wait for it.
        return report | {"jobs": {}, "live_processors": [], "runs": []}
    return report | {
        "jobs": state.job_counts(db),
        "live_processors": state.live_processors(db),
        "runs": state.running(db, most),
    }


def _troubled_jobs(db: Database, problems: list[Row]) -> Row:
    overdue, failing = (
        [p["subject"] for p in problems if p["kind"] == kind and p["channel"] is None]
        for kind in ("overdue", "failing")
    )
    return {
        "overdue": state.lateness(db, overdue) if overdue else [],
        "failing": state.last_errors(db, failing) if failing else [],
    }


def _show_state(output: Output, report: Row, session: Row) -> None:
    now = instant(session["now"])
    processors: list[list[Span]] = [
        [
            f"{each['host']}, pid {each['pid']}, version {each['version']}, zone {each['timezone']}, "
            f"connected for {duration(abs(now - instant(each['connected_at'])).total_seconds())}"
        ]
        for each in report["live_processors"]
    ]
    nobody = "none: this server is a standby" if report["standby"] else "none, so nothing runs"
    _section(output, "Processors", processors or [[(nobody, "bold red")]])
    states = ", ".join(f"{count:,} {name}" for name, count in report["jobs"].items())
    _section(output, "Jobs", [[states or "none"]])
    due = f"{counted(report['due_depth'], 'row')} due"
    if report["oldest_due_seconds"] is not None:
        due += f" (the oldest for {duration(report['oldest_due_seconds'])})"
    _section(output, "Queue", [[f"{due}, {report['running']:,} running"]])
    if report["node_state"]:
        absent = counted(report["absent_nodes"], "other node")
        _section(output, "Node", [[f"{report['node']} is {report['node_state']}; {absent} absent"]])
    _section(output, "Running", [_run(each) for each in report["runs"]], report["running"])


def _run(run: Row) -> list[Span]:
    said = f" for {duration(run['elapsed_seconds'])}"
    if run["step"]:
        said = f", step {run['step']},{said}"
    if run["usual_seconds"] is not None:
        said += f" (usually {duration(run['usual_seconds'])})"
    if run["blocked_by"]:
        said += f", blocked by pid {', '.join(map(str, run['blocked_by']))}"
    if run["progress"]:
        said += f", {run['progress']}"
    return [(run["name"] or f"an event of {run['channel']}", "cyan"), said]


def _show_problems(output: Output, problems: list[Row]) -> None:
    for (severity, kind), group in groupby(problems, lambda row: (row["severity"], row["kind"])):
        rows = list(group)
        output.line()
        for row in rows:
            output.paragraph((f"{severity.title():12}", _STYLES[severity]), row["message"])
            output.paragraph(f"{'':12}", (row["hint"], "dim"))
        if more := rows[0]["of_its_kind"] - len(rows):
            output.paragraph(f"{'':12}", f"and {more:,} more of the kind {kind}, in pgrelay.problems")


def _section(output: Output, title: str, entries: list[list[Span]], total: int = 0) -> None:
    if (more := max(total, len(entries)) - _MOST_LISTED) > 0:
        entries = [*entries[:_MOST_LISTED], [f"and {more:,} more"]]
    for number, entry in enumerate(entries):
        output.paragraph((f"{'' if number and output.is_terminal else title:12}", "bold"), *entry)
