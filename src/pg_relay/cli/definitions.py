"""`pg_relay export` and `pg_relay apply`."""

from collections import Counter
from typing import BinaryIO

import click

from pg_relay.cli import options
from pg_relay.cli.terminal import Output, database, inert, plain_errors
from pg_relay.client import apply as applying
from pg_relay.client import definitions

_STYLES = {"added": "green", "changed": "yellow", "withdrawn": "red", "skipped": "dim"}
_LONGEST_DETAIL = 300


@click.command()
@options.dsn
def export(dsn: str | None) -> None:
    """Print the channels, jobs, workflows and alerts as SQL."""
    with database(dsn) as db:
        click.echo(definitions.script(definitions.read(db)).encode(), nl=False)


@click.command()
@click.argument("file", type=click.File("rb"))
@options.dsn
@options.option("--dry-run", command="apply", is_flag=True, help="Show what would change, and roll back.")
@options.option(
    "--prune",
    command="apply",
    metavar="PATTERN",
    help="Withdraw the jobs that match, as in 'billing-*', and that the file does not register.",
)
def apply(file: BinaryIO, dsn: str | None, dry_run: bool, prune: str | None) -> None:
    """Run a file of SQL in one transaction, and show what it changed.

    FILE is such as pg_relay export prints, or - for standard input.
    """
    source = str(getattr(file, "name", "<stdin>"))
    with plain_errors():
        statements = applying.statements_of(source, file.read())
    with database(dsn) as db:
        report = applying.apply(db, source, statements, prune, dry_run)
    for remark in report.remarks:
        click.echo(inert(remark), err=True)
    output = Output()
    for change in report.changes:
        output.line((f"{change.verb:11}", _STYLES[change.verb]), f"{change.kind} {change.name}")
        for detail in change.details:
            output.paragraph(" " * 13, detail if len(detail) <= _LONGEST_DETAIL else _shortened(detail))
    verbs = Counter(change.verb for change in report.changes if change.verb != "skipped")
    summary = ", ".join(f"{count:,} {verb}" for verb, count in verbs.items())
    if dry_run:
        output.line(f"Dry run: {summary or 'no differences'}. Nothing was changed.")
    else:
        output.line(f"{summary}." if summary else "No definition changed.")


def _shortened(detail: str) -> str:
    half = _LONGEST_DETAIL // 2
    return f"{detail[:half]} ... {detail[-half:]}"
