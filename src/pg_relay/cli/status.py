"""`pg_relay status`."""

from collections import Counter

import click

from pg_relay.cli import options
from pg_relay.cli.terminal import Output, Span, database
from pg_relay.inspection import state
from pg_relay.inspection.database import Row, instant
from pg_relay.inspection.wording import counted, duration

_MOST_LISTED = 10


@click.command()
@options.dsn_and_json("status")
def status(dsn: str | None, as_json: bool) -> None:
    """Show whether all is well; exit with 1 if it is not."""
    with database(dsn) as db:
        session, health = state.session(db), state.health(db)
        report = health | {
            "database": db.name,
            "standby": session["standby"],
            "jobs": Counter(job["state"] for job in state.jobs(db)),
            "live_processors": state.live_processors(db),
            "overdue": state.overdue_jobs(db) if health["overdue_jobs"] else [],
            "failing": state.failing_jobs(db) if health["failing_jobs"] else [],
        }
    output = Output()
    if as_json:
        output.json(report)
    else:
        _show(output, report, session, db.address)
    raise SystemExit(0 if health["healthy"] else 1)


def _show(output: Output, report: Row, session: Row, address: str) -> None:
    now = instant(session["now"])
    verdict = ("Healthy", "bold green") if report["healthy"] else ("Unhealthy", "bold red")
    output.line(verdict, f': database "{report["database"]}" at {address}')
    output.line()

    processors: list[list[Span]] = [
        [
            f"{each['host']}, pid {each['pid']}, version {each['version']}, zone {each['timezone']}, "
            f"connected for {duration(abs(now - instant(each['connected_at'])).total_seconds())}"
        ]
        for each in report["live_processors"]
    ]
    nobody = "none: this server is a standby" if report["standby"] else "none, so nothing runs"
    _section(output, "Processors", processors or [[(nobody, "bold red")]])
    states = ", ".join(f"{count:,} {name}" for name, count in report["jobs"].most_common())
    _section(output, "Jobs", [[states or "none"]])
    due = f"{counted(report['due_depth'], 'row')} due"
    if report["oldest_due_seconds"] is not None:
        due += f" (the oldest for {duration(report['oldest_due_seconds'])})"
    _section(output, "Queue", [[f"{due}, {report['running']:,} running"]])
    if report["node_state"]:
        absent = counted(report["absent_nodes"], "other node")
        _section(output, "Node", [[f"{report['node']} is {report['node_state']}; {absent} absent"]])
    _section(
        output,
        "Overdue",
        [[(job["name"], "yellow"), f" by {duration(job['late_seconds'])}"] for job in report["overdue"]],
    )
    _section(output, "Failing", [[(job["name"], "red"), _cause(job)] for job in report["failing"]])
    if not report["healthy"]:
        output.line()
        output.line(("pg_relay doctor says what to do.", "dim"))


def _cause(job: Row) -> str:
    if job["message"]:
        return f": {job['message']}"
    return f": SQLSTATE {job['sqlstate']}" if job["sqlstate"] else ""


def _section(output: Output, title: str, entries: list[list[Span]]) -> None:
    if len(entries) > _MOST_LISTED:
        entries = [*entries[:_MOST_LISTED], [f"and {len(entries) - _MOST_LISTED:,} more"]]
    for number, entry in enumerate(entries):
        output.paragraph((f"{'' if number and output.is_terminal else title:12}", "bold"), *entry)
