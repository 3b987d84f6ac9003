"""`pg_relay export` and `pg_relay apply`."""

from collections import Counter

import click

from pg_relay.cli import options
from pg_relay.cli.terminal import Output, database, inert, plain_errors
from pg_relay.client import apply as applying
from pg_relay.client import definitions, sql_files
from pg_relay.client.differences import Change

_STYLES = {"added": "green", "withdrawn": "red", "skipped": "dim"}
_DIFF_STYLES = {"  -": "red", "  +": "green", "  @": "dim"}
_INDENT = " " * 13


@click.command()
@options.dsn
def export(dsn: str | None) -> None:
    """Print the channels, jobs, workflows and alerts as SQL."""
    with database(dsn) as db:
        click.echo(definitions.script(definitions.read(db)).encode(), nl=False)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(allow_dash=True))
@options.dsn
@options.option("--dry-run", command="apply", is_flag=True, help="Show what would change, and roll back.")
@options.option("--check", command="apply", is_flag=True, help="As --dry-run, and exit with 1 on drift.")
@options.option(
    "--prune",
    command="apply",
    metavar="PATTERN",
    help="Withdraw the jobs, alerts and unused channels that match, as in 'billing-*', and that no file "
    "registers.",
)
def apply(paths: tuple[str, ...], dsn: str | None, dry_run: bool, check: bool, prune: str | None) -> None:
    """Run files of SQL in one transaction, and show what they changed.

    A PATH is a file such as pg_relay export prints, a folder of .sql files, or - for standard input.
    """
    with plain_errors():
        files = sql_files.read(paths)
    with database(dsn) as db:
        report = applying.apply(db, files, prune, dry_run or check)
    for remark in report.remarks:
        click.echo(inert(remark), err=True)
    output = Output()
    for change in report.changes:
        _show(output, change)
    verbs = Counter(change.verb for change in report.changes if change.is_drift)
    summary = ", ".join(f"{count:,} {verb}" for verb, count in verbs.items())
    if dry_run or check:
        output.line(f"Dry run: {summary or 'no differences'}. Nothing was changed.")
    else:
        output.line(f"{summary}." if summary else "No definition changed.")
    if check and verbs:
        raise SystemExit(1)


def _show(output: Output, change: Change) -> None:
    output.line((f"{change.verb:11}", _STYLES.get(change.verb, "yellow")), f"{change.kind} {change.name}")
    for detail in change.details:
        output.paragraph(_INDENT, (detail, _DIFF_STYLES.get(detail[:3], "")))
