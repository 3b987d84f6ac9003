"""`pg_relay preview`."""

from pathlib import Path

import click

from pg_relay.cli import options
from pg_relay.cli.terminal import Output, database
from pg_relay.client import state
from pg_relay.client.database import Database, Row, instant
from pg_relay.client.wording import duration


@click.command()
@click.argument("words", metavar="SPEC", nargs=-1, required=True)
@options.dsn_and_json("preview")
@options.timezone("preview", "The zone to evaluate it in")
@options.option(
    "--count", "-n", command="preview", type=click.IntRange(0, 100_000), default=5, help="How many to show."
)
@options.option("--after", command="preview", metavar="TIME", help="Start from this time instead of now.")
def preview(
    words: tuple[str, ...],
    dsn: str | None,
    as_json: bool,
    timezone: str | None,
    count: int,
    after: str | None,
) -> None:
    """Say what a spec means and when it fires next.

    Put a cron spec in quotes, or the shell will expand its stars: pg_relay preview '30 4 * * mon-fri'
    """
    if len(words) > 1 and _has_expanded_star(words):
        raise click.UsageError("the shell has turned the spec's * into file names. Put the spec in quotes.")
    with database(dsn, timezone) as db:
        now = instant(state.session(db)["now"])
        report = _report(db, " ".join(words), count, after, zone_given=timezone is not None)
    output = Output()
    if as_json:
        output.json(report)
        return

    output.paragraph("", (report["description"], "bold"))
    for remark in report["remarks"]:
        output.paragraph((f"{remark['level']}: ", "yellow"), f"{remark['message']}. {remark['hint'] or ''}")
    output.line()
    for at in map(instant, report["runs"]):
        if output.is_terminal:
            gap = duration(abs(at - now).total_seconds())
            distance = f"in {gap}" if at > now else f"{gap} ago"
            output.line(f"  {at:%a %Y-%m-%d %H:%M:%S}", (f" {at:%z}  {distance}", "dim"))
        else:
            output.line(output.time(at, now))
    if output.is_terminal:
        output.line()
        output.line((f"Times are in {report['timezone']}.", "dim"))


def _has_expanded_star(words: tuple[str, ...]) -> bool:
    names = {path.name for path in Path().glob("[!.]*")}
    return bool(names) and names <= set(words)


def _report(db: Database, spec: str, count: int, after: str | None, zone_given: bool) -> Row:
    report = db.row(
        """SELECT %(spec)s::text AS spec, pgrelay.describe(%(spec)s) AS description,
                  current_setting('TimeZone') AS timezone,
                  ARRAY(SELECT pgrelay.preview(%(spec)s, %(count)s::integer,
                                               coalesce(pgrelay._checked_time(%(after)s), now()))) AS runs""",
        spec=spec,
        count=count,
        after=after,
    )
    report["remarks"] = db.rows(
        "SELECT * FROM pgrelay._spec_remarks(%(spec)s, %(zone)s)",
        spec=spec,
        zone=report["timezone"] if zone_given else None,
    )
    others = [zone for zone in state.processor_zones(db) if zone != state.zone_name(report["timezone"])]
    if not zone_given and others and state.depend_on_zone(db, [spec]):
        report["remarks"].append(
            {
                "level": "warning",
                "message": f'a Processor would evaluate this in "{others[0]}" unless the job has p_timezone',
                "hint": f"See that with --timezone {others[0]}.",
            }
        )
    return report
