"""`pg_relay runs`."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import click

from pg_relay.cli import options
from pg_relay.cli.arguments import job_names
from pg_relay.cli.coverage import GAPS_LISTED, between, gaps, progress
from pg_relay.cli.terminal import Output, Span, database, status_word
from pg_relay.client import coverage, holds, state
from pg_relay.client import runs as history
from pg_relay.client.database import Database, Row, instant
from pg_relay.client.moments import moment
from pg_relay.client.wording import counted, duration
from pg_relay.client.workflows import with_steps

_USUAL, _MOST = 20, 100_000
_STEPS_NAMED = 12
_HEADERS = ["Started", "Job", "Status", "Took", "Run", "Result"]


@click.command()
@click.argument("name", required=False, shell_complete=job_names)
@options.dsn_and_json("runs")
@options.timezone("runs")
@options.option(
    "--limit",
    "-n",
    command="runs",
    type=click.IntRange(0, _MOST),
    help=f"How many to show.  [default: {_USUAL}, or all with --since]",
)
@options.option("--follow", "-f", command="runs", is_flag=True, help="Keep showing runs as they end.")
@options.option("--failed", command="runs", is_flag=True, help="Only those that ended in an error.")
@options.option(
    "--since", command="runs", metavar="WHEN", help="Only those that ended since then, as in 12h."
)
def runs(
    name: str | None,
    dsn: str | None,
    as_json: bool,
    timezone: str | None,
    limit: int | None,
    follow: bool,
    failed: bool,
    since: str | None,
) -> None:
    """Show the latest runs of all jobs or of one, newest last."""
    output, is_filtered = Output(), failed or since is not None
    if limit is None:
        limit = _USUAL if since is None else _MOST
    with database(dsn, timezone) as db:
        if name is not None and (follow or is_filtered):
            history.latest(db, name, 1)  # Refuses an unknown name, which would otherwise just have no runs.
        matching = None
        if is_filtered:
            matching = history.find(db, name, failed=failed, since=moment(db, since), limit=limit)[::-1]
        if follow:
            with suppress(KeyboardInterrupt):
                _follow(output, db, name, _batches(db, name, limit, matching, failed), as_json)
            return
        found = history.latest(db, name, limit) if matching is None else matching
        if as_json:
            output.json(with_steps(db, found))
        elif found or not output.is_terminal:
            Listing(output, db, with_notices=name is not None).show(found)
        elif is_filtered:
            output.line("No run matches.")
        else:
            output.line("Nothing has run yet." if name is None else f'Job "{name}" has not run yet.')
        if name is not None and not as_json:
            record, now = coverage.of(db, name, GAPS_LISTED), instant(state.session(db)["now"])
            notes = [f"Gaps: {', '.join(listed)}"] if (listed := gaps(output, record, now)) else []
            output.notes(notes + [f"Backfill: {words}" for words in progress(output, record, now)])
        if not (as_json or is_filtered):
            output.notes([holds.in_words(held, with_name=name is None) for held in holds.held_runs(db, name)])


def _batches(
    db: Database, name: str | None, limit: int, matching: list[Row] | None, failed: bool
) -> Iterator[list[Row]]:
    for number, batch in enumerate(history.follow(db, name, limit if matching is None else 0)):
        if number == 0 and matching is not None:
            batch = matching
        yield [run for run in batch if run["status"] == "error" or not failed]


def _follow(
    output: Output, db: Database, name: str | None, batches: Iterator[list[Row]], as_json: bool
) -> None:
    listing = Listing(output, db, with_notices=name is not None)
    listing.leave_room([name] if name else state.longest_job_names(db))
    for batch in batches:
        if as_json:
            for run in with_steps(db, batch):
                output.json(run, one_line=True)
        else:
            listing.show(batch)


class Listing:
    """A table that can be added to. Its columns are measured once."""

    def __init__(self, output: Output, db: Database, with_notices: bool) -> None:
        self._output, self._db, self._with_notices = output, db, with_notices
        self._now = instant(state.session(db)["now"])
        self._expected: list[list[Span]] = []
        self._widths: list[int] = []
        self._using_periods: set[str] = set()

    def leave_room(self, names: list[str]) -> None:
        started = self._output.time(self._now, self._now)
        self._expected = [
            [started, name, "interrupted", "00m00s", "0000000", "INSERT 0 10000"]
            for name in names or [" " * 20]
        ]

    def show(self, found: list[Row]) -> None:
        output, found = self._output, with_steps(self._db, found)
        names = {run["name"] for run in found if run.get("period_to")}
        self._using_periods |= coverage.using_periods(self._db, names - self._using_periods)
        rows = [self._cells(run, self._now) for run in found]
        headers = [] if self._widths else _HEADERS
        self._widths = self._widths or output.widths([_HEADERS, *rows, *self._expected])
        # In a terminal, remarks take the whole line below their run, and the table goes on after them.
        shown = 0
        for number, run in enumerate(found, 1):
            if output.is_terminal and (remarks := self._remarks(run)):
                output.table(headers, rows[shown:number], self._widths)
                headers, shown = [], number
                for label, text in remarks:
                    output.paragraph((f"    {label}: ", "red" if label == "error" else "dim"), text)
        output.table(headers, rows[shown:], self._widths)

    def _cells(self, run: Row, now: datetime) -> list[Span]:
        started = instant(run["started_at"])
        took = (
            duration(abs(instant(run["finished_at"]) - started).total_seconds())
            if run["finished_at"]
            else "-"
        )
        result = [run["command_tag"] or (run["sqlstate"] and f"SQLSTATE {run['sqlstate']}")]
        result.append(
            {"manual": "manual", "backfill": "backfill", "retry": f"attempt {run['attempt']}"}.get(
                run["cause"]
            )
        )
        if not self._output.is_terminal:
            result += [f"{label}: {text}" for label, text in self._remarks(run)]
        return [
            self._output.time(started, now),
            run["name"],
            status_word(run["status"]),
            took,
            (str(run["run_id"]), "dim"),
            "; ".join(filter(None, result)),
        ]

    def _remarks(self, run: Row) -> list[tuple[str, str]]:
        kind = {"error": "error", "ok": "warning"}.get(run["status"], "reason")
        message = (run["message"] or "").removeprefix("WARNING: ")
        remarks = [(kind, message), ("detail", run["detail"]), ("hint", run["hint"])]
        if run.get("period_to") and run["name"] in self._using_periods:
            remarks.append(("period", between(self._output, run["period_from"], run["period_to"], self._now)))
        if "steps" in run:
            remarks.append(("steps", _in_brief(run["steps"])))
            waiting = [step for step in run["steps"] if step["waits_for"]][:_STEPS_NAMED]
            remarks += [("waits", self._wait(step)) for step in waiting]
        if run["skipped_slots"]:
            remarks.append(("skipped", counted(run["skipped_slots"], "occurrence")))
        if self._with_notices:
            remarks += [("context", line) for line in (run["context"] or "").splitlines()]
            remarks += [("said", notice) for notice in run["notices"] or () if notice != run["message"]]
        return [(label, text) for label, text in remarks if text]

    def _wait(self, step: Row) -> str:
        what = {"signal": f'signal "{step["signal"]}"', "delay": "its delay", "wait_for": "its condition"}
        words = f"{step['step']}, for {what[step['waits_for']]}"
        if step["waits_until"]:
            left = (instant(step["waits_until"]) - self._now).total_seconds()
            words += f", {'' if step['waits_for'] == 'delay' else 'at most '}{duration(max(left, 0))} more"
        return words


def _in_brief(steps: list[Row]) -> str:
    """Of many steps, only those that have failed or are running are named."""
    named = steps
    if len(steps) > _STEPS_NAMED:
        named = [step for step in steps if step["status"] in ("error", "running")][:_STEPS_NAMED]
    others = Counter(step["status"] for step in steps) - Counter(step["status"] for step in named)
    return ", ".join(
        [f"{step['step']} {step['status']}" for step in named]
        + [f"{count:,} {status}" for status, count in others.items()]
    )
