"""`pg_relay import-cron`: the three steps of an import, each committed, between any two databases.

A job is registered here paused, then deactivated in pg_cron, then resumed here. Wherever that is cut
short, the job is active on at most one side, and repeating the command completes it.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import click
import psycopg
from psycopg.types.json import Jsonb

from pg_relay.cli import options
from pg_relay.cli.terminal import Output, inert, plain_errors
from pg_relay.client.database import Row, instant
from pg_relay.connection import connect, message_of
from pg_relay.dsn import Parameters, of_server, resolve, resolve_elsewhere
from pg_relay.failure import Failure
from pg_relay.install import SOURCE_ROOT
from pg_relay.processor.executors.webhook.secrets import from_environment

_PG_CRON_SQL = SOURCE_ROOT / "sql/core/api/pg_cron_import/pg_cron_side.sql"

_COLUMNS = (
    *("jobid", "jobname", "status", "job_id", "name", "schedule", "spec", "timezone", "run_as", "database"),
    *("active", "next_runs", "notes"),
)
_STYLES = {"ready": "green", "imported": "green", "waiting": "yellow", "not portable": "bold red"}
_LEFT_BEHIND = ("waiting", "not portable")


class _Side:
    """One of the two databases. Each statement is a transaction of its own."""

    def __init__(self, connection: psycopg.Connection[tuple[Any, ...]], flag: str) -> None:
        self._connection, self._flag = connection, flag
        self.name, self.role = connection.info.dbname, connection.info.user
        self.failure_hint = ""
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        connection.cursor_factory = psycopg.RawCursor  # Arguments are $1, $2, as in the server.
        connection.add_notice_handler(_show_warning)

    def value(self, query: str, *arguments: object) -> Any:
        try:
            with self._connection.transaction():
                self._connection.execute("SET LOCAL search_path = pg_catalog, pg_temp")
                cursor = self._connection.execute(query.encode(), arguments or None)
                row = cursor.fetchone() if cursor.description else None
                return row[0] if row else None
        except psycopg.Error as error:
            hint = error.diag.message_hint or self.failure_hint
            raise Failure(f"{self._flag}: {message_of(error)}", hint) from None
        except UnicodeEncodeError as error:
            raise Failure(f"{error.object!a} is not valid UTF-8") from None


@contextmanager
def _connected(dsn: str, flag: str, read: Callable[[str], Parameters] = resolve) -> Iterator[_Side]:
    try:
        connection = connect(read(dsn), "pg_relay import-cron")
    except Failure as failure:
        raise Failure(f"{flag}: {failure.message}", failure.hint) from None
    with closing(connection):
        yield _Side(connection, flag)


def _statement(name: str) -> str:
    """One of the statements that import_pg_cron() runs on pg_cron, whose database need not have pg_relay."""
    _, statement, _ = _PG_CRON_SQL.read_text(encoding="utf-8").split(f"${name}$")
    return statement


def _role_map(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for pair in pairs:
        old, _, new = (part.strip() for part in pair.partition("="))
        if not (old and new):
            raise click.BadParameter(f'"{inert(pair)}" is not of the form OLD=NEW')
        if roles.setdefault(old, new) != new:
            raise click.BadParameter(f'role "{inert(old)}" is mapped twice')
    return roles


@click.command("import-cron")
@click.option(
    "--from",
    "source_dsn",
    metavar="DSN",
    help="pg_cron's database.  [default: as --dsn]",
)
@options.dsn_and_json("import-cron")
@click.option("--apply", is_flag=True, help="Move the jobs. Without it, nothing changes.")
@click.option(
    "--role",
    "roles",
    multiple=True,
    metavar="OLD=NEW",
    callback=_role_map,
    help="Run one role's jobs as another. May be repeated.",
)
@click.option(
    "--max-lateness",
    default="1 hour",
    show_default=True,
    metavar="INTERVAL",
    help='Skip a launch that is later than this; "off" never skips.',
)
@click.option(
    "--server",
    metavar="NAME",
    help="pg_cron's server, as register_server() has named it. The jobs then go on running there.",
)
def import_cron(
    source_dsn: str | None,
    dsn: str | None,
    as_json: bool,
    apply: bool,
    roles: dict[str, str],
    max_lateness: str,
    server: str | None,
) -> None:
    """Move pg_cron's jobs to pg_relay. A dry run unless --apply is given.

    --dsn must be a superuser's. Exits with 1 if --apply leaves an active job in pg_cron.
    """
    with (
        plain_errors(),
        _connected(dsn or "", "--dsn") as target,
        _connected(source_dsn or dsn or "", "--from", resolve_elsewhere if server else resolve) as source,
    ):
        _check_target(target)
        lateness = _lateness(target, max_lateness)
        survey = _survey(source) if server is None else _survey_of_server(source, target, server)
        report = target.value(
            "SELECT pgrelay._pg_cron_stage($1, $2, $3, $4::interval)",
            *(Jsonb(survey), not apply, Jsonb(roles), lateness),
        )
        if apply:
            report = _hand_over(source, target, survey, report)

    output = Output()
    if as_json:
        output.json([{column: row[column] for column in _COLUMNS} for row in report])
    else:
        for row in report:
            _show_job(output, row)
        _show_summary(output, report, apply)
    if apply and any(row["active"] and row["status"] in _LEFT_BEHIND for row in report):
        raise SystemExit(1)


def _check_target(target: _Side) -> None:
    if not target.value("SELECT current_setting('is_superuser')::boolean"):
        raise Failure(
            f'importing takes a superuser, and role "{target.role}" is not one', "Name one in --dsn."
        )
    if not target.value("SELECT to_regproc('pgrelay.import_pg_cron') IS NOT NULL"):
        raise Failure(
            f'pg_relay is missing from database "{target.name}"',
            "Run pg_relay install, or name the right database with --dsn.",
        )


def _lateness(target: _Side, text: str) -> str | None:
    if text.strip().lower() == "off":
        return None
    if text.strip().isdigit() or not target.value("SELECT pgrelay._interval_bytes($1) IS NOT NULL", text):
        raise Failure(
            f'--max-lateness "{text}" is not an interval with a unit',
            'Use one such as "10 minutes", or "off".',
        )
    return text


def _check_source(source: _Side) -> None:
    if not source.value(_statement("is_real")):
        raise Failure(
            f'pg_cron is not in database "{source.name}"',
            "Give --from the database that the setting cron.database_name names.",
        )
    source.failure_hint = "Connect as a superuser, or as the owner of cron.job with pg_read_all_settings."


def _survey(source: _Side) -> Row:
    _check_source(source)
    if source.value("SELECT row_security_active('cron.job')"):
        raise Failure(f'role "{source.role}" sees only its own jobs in pg_cron', source.failure_hint)
    survey: Row = source.value(_statement("survey"))
    return survey | {"guards": source.value(_statement("guards"))}


def _survey_of_server(source: _Side, target: _Side, name: str) -> Row:
    """Logs in as a Processor will, so that no job is taken from pg_cron only to fail or to run elsewhere."""
    dsn = target.value("SELECT dsn FROM pgrelay.servers WHERE name = $1", name)
    dsn = dsn or target.value("SELECT pgrelay._no_such_server($1)", name)
    identity = "SELECT ARRAY[extract(epoch FROM pg_postmaster_start_time())::text, current_setting('port')]"
    with _connected(dsn, "--server", lambda dsn: of_server(dsn, from_environment(os.environ))) as server:
        if server.value(identity) != source.value(identity):
            raise Failure(
                f'--from is not on server "{name}"', "Give --from pg_cron's database on that server."
            )
    _check_source(source)
    if source.value("SELECT row_security_active('cron.job')"):  # A managed server has no superuser to offer.
        warning = f'Warning: role "{source.role}" sees only its own jobs in pg_cron. Any others stay there.'
        click.echo(inert(warning), err=True)
    survey: Row = source.value(_statement("survey"))
    return survey | {"guards": [], "server": name, "server_role": server.role}


def _hand_over(source: _Side, target: _Side, survey: Row, report: list[Row]) -> Any:
    staged = {row["jobid"] for row in report if row["status"] == "ready"}
    originals = [job for job in survey["jobs"] if job["jobid"] in staged]

    source.failure_hint = "The jobs are registered in pg_relay, paused. Repeat this command to finish."
    target.failure_hint = "The jobs now run nowhere. Repeat this command to start them in pg_relay."
    if any(job["active"] for job in originals):
        source.value(_statement("pass_the_minute"), Jsonb(originals))
        deactivate = "UPDATE cron.job AS j SET active = false"
        if not source.value("SELECT has_table_privilege('cron.job', 'UPDATE')"):  # As on a managed server.
            deactivate = "SELECT cron.alter_job(jobid, active := false) FROM cron.job AS j"
        source.value(deactivate + _statement("may_stop"), Jsonb(originals))
    stopped = source.value(_statement("stopped"), Jsonb(originals))
    return target.value(
        "SELECT pgrelay._pg_cron_take_over($1, $2::bigint[], $3::timestamptz)",
        *(Jsonb(report), stopped["jobids"], stopped["at"]),
    )


def _show_job(output: Output, row: Row) -> None:
    title = f"job {row['jobid']} " + ("(unnamed)" if row["jobname"] is None else f'"{row["jobname"]}"')
    output.line((title, "bold"), ": ", (row["status"], _STYLES.get(row["status"], "dim")))
    facts = [("schedule", row["schedule"])]
    if row["spec"] is not None:
        name = row["name"] if row["job_id"] is None else f"{row['name']} (id {row['job_id']})"
        next_runs = ", ".join(instant(at).isoformat(" ", "seconds") for at in row["next_runs"])
        facts = [
            ("name", name),
            ("schedule", f"{row['schedule']}  ->  {row['spec']}  in {row['timezone'] or 'the default zone'}"),
            ("next", next_runs if row["active"] else "none: it is paused"),
        ]
    facts.append(("runs as", f"{row['run_as']}, in database {row['database']}"))
    for label, text in facts:
        output.paragraph((f"  {label:<10}", "dim"), text)
    for note in row["notes"]:
        output.paragraph((f"  {'note':<10}", "yellow"), note)
    output.line()


def _show_summary(output: Output, report: list[Row], applied: bool) -> None:
    counts = Counter(row["status"] for row in report)
    output.line((", ".join(f"{n} {status}" for status, n in counts.items()) or "pg_cron has no jobs", "bold"))
    if roles := sorted({row["run_as"] for row in report if row["status"] in ("ready", "imported")}):
        output.paragraph("", f"Processors must be able to log in as: {', '.join(roles)}.")
    if not applied:
        output.paragraph("", "This was a dry run, and changed nothing. Add --apply to move the jobs.")


def _show_warning(notice: psycopg.errors.Diagnostic) -> None:
    click.echo(inert(f"Warning: {notice.message_primary}. {notice.message_hint or ''}".strip()), err=True)
