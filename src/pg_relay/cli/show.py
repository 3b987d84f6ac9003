"""`pg_relay show`."""

from collections.abc import Sequence
from datetime import datetime
from statistics import median

import click

from pg_relay.cli import options
from pg_relay.cli.arguments import job_names
from pg_relay.cli.coverage import GAPS_LISTED, between, gaps, progress
from pg_relay.cli.runs import Listing
from pg_relay.cli.terminal import Output, Span, database, status_word
from pg_relay.client import coverage, holds, jobs, runs, state, workflows
from pg_relay.client.database import Row, instant
from pg_relay.client.wording import counted, duration

_NEXT_RUNS = 3
_LISTED_RUNS, _LISTED_RUNNING = 5, 20
_MEASURED_RUNS = 50


@click.command()
@click.argument("name", shell_complete=job_names)
@options.dsn_and_json("show")
@options.timezone("show")
def show(name: str, dsn: str | None, as_json: bool, timezone: str | None) -> None:
    """Show a job: its options, its next and recent runs, and why it is late."""
    output = Output()
    with database(dsn) as db:
        zone = jobs.default_zone(db)
        db.use_zone(timezone)
        job, session = jobs.one(db, name), state.session(db)
        report: Row = {
            "next_runs": jobs.next_runs(db, job, _NEXT_RUNS, zone),
            "problems": jobs.problems(db, name, job["channel"]),
            "running": jobs.running(db, name),
            "held": holds.held_runs(db, name),
            "pauses_and_freezes": holds.pauses_and_freezes(db, name),
            "coverage": coverage.of(db, name, GAPS_LISTED),
            "recent_runs": runs.find(db, name, limit=_MEASURED_RUNS),
        }
        if job["channel"] == workflows.CHANNEL:
            job["steps"] = workflows.definitions(db, name)
            job["inputs"] = workflows.wanted_input(db, name) or None
        if as_json:
            output.json(job | report)
            return
        _describe(output, job, report, instant(session["now"]))
        if report["recent_runs"]:
            output.line()
            Listing(output, db, with_notices=False).show(report["recent_runs"][:_LISTED_RUNS][::-1])
        if output.is_terminal:
            output.line()
            output.line((f"Times are in {session['timezone']}.", "dim"))


def _describe(output: Output, job: Row, report: Row, now: datetime) -> None:
    output.line((job["name"], "bold"), ": ", status_word(job["state"]))
    output.line()
    for problem in report["problems"]:
        style = "bold red" if problem["severity"] == "problem" else "yellow"
        _section(
            output, problem["severity"].title(), [[(problem["message"], style)], [problem["hint"] or ""]]
        )
    _section(output, "Running", [[_activity(run)] for run in report["running"][:_LISTED_RUNNING]])
    if more := len(report["running"][_LISTED_RUNNING:]):
        _section(output, "Running", [[f"and {more:,} more"]])
    _section(
        output,
        "Held",
        [[text] for text in [*map(holds.in_words, report["held"]), *report["pauses_and_freezes"]]],
    )
    meaning = " ".join(filter(None, [job["description"], job["timezone"] and f"({job['timezone']})"]))
    _section(output, "Schedule", [[meaning, (f"  {job['spec'] or ''}", "dim")]])
    lines = (job["payload"] or "").expandtabs(4).strip().splitlines()
    _section(output, "Payload" if job["channel"] else "SQL", [[line] for line in lines])
    if "steps" in job:
        _section(output, "Steps", [_step(step) for step in job["steps"]])
    else:
        _section(output, "Effect", [["exactly once" if job["exactly_once"] else "at least once"]])
    _section(output, "Owner", [[job["owner"]]])
    _section(output, "Options", [[f"{name} = {value}"] for name, value in jobs.options(job)])
    _section(output, "Next", [_time(output, at, now) for at in report["next_runs"]])
    if job["next_retry_at"]:
        _section(output, "Retry", [_time(output, job["next_retry_at"], now)])
    _coverage(output, report["coverage"], now)
    if seconds := [run["seconds"] for run in report["recent_runs"] if run["status"] == "ok"]:
        spread = (
            f"{duration(min(seconds))} to {duration(max(seconds))} in {counted(len(seconds), 'good run')}"
        )
        _section(output, "Takes", [[f"usually {duration(median(seconds))}; {spread}"]])


def _coverage(output: Output, record: Row | None, now: datetime) -> None:
    if record and record["uses_periods"] and record["covered_from"]:
        dismissed = record["dismissed_count"] and f"  {counted(record['dismissed_count'], 'gap')} dismissed"
        whole = between(output, record["covered_from"], record["covered_to"], now)
        _section(output, "Covered", [[whole, (dismissed or "", "dim")]])
    _section(output, "Gaps", [[(gap, "red")] for gap in gaps(output, record, now)])
    _section(output, "Backfill", [[words] for words in progress(output, record, now)])


def _step(step: Row) -> list[Span]:
    options = [
        f"{name} = {value}" for name, value in jobs.options(step, ("name", "payload")) if value != "[]"
    ]
    return [
        f"{step['name']}: {' '.join(step.get('payload', '').split())}",
        (f"  {', '.join(options)}", "dim"),
    ]


def _activity(run: Row) -> str:
    what = f"step {run['step']}" if run["step"] else f"run {run['run_id']}"
    facts = [
        f"{what} for {duration(run['seconds'])}",
        run["backend_pid"] and f"pid {run['backend_pid']}",
        run["server"] and f"on server {run['server']}",
        run["blocked_by"] and f"blocked by pid {', '.join(map(str, run['blocked_by']))}",
        run["progress"],
    ]
    return ", ".join(filter(None, facts))


def _time(output: Output, text: str, now: datetime) -> list[Span]:
    at = instant(text)
    gap = duration(abs(at - now).total_seconds())
    return [output.time(at, now), (f"  in {gap}", "dim") if at > now else (f"  {gap} ago", "yellow")]


def _section(output: Output, title: str, entries: Sequence[Sequence[Span]]) -> None:
    for number, entry in enumerate(entries):
        output.paragraph((f"{'' if number and output.is_terminal else title:10}", "bold"), *entry)
