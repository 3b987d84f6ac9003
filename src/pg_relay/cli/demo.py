"""`pg_relay demo` and `pg_relay sandbox`."""

import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import resources

import click
import psycopg
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pg_relay.sandbox import SandboxError
from pg_relay.sandbox.playground import Playground, dashboard, playground, sample_data
from pg_relay.sandbox.receiver import webhook_receiver

_DEADLINE_SECONDS = 45
_PIPED_WIDTH = 140
_TENANTS = ("acme", "globex", "initech")

# What the demo says has happened, and the query that proves it.
_CLAIMS = {
    "sales-totals ran three times, on its cron spec with seconds": """
        SELECT count(*) >= 3 FROM shop.sales_totals""",
    "expire-carts ran on its interval and deleted the old carts": """
        SELECT count(*) < 50 FROM shop.carts""",
    "nightly-vacuum, run by hand in the detached lane, vacuumed the table": """
        SELECT pg_stat_get_vacuum_count('shop.orders'::regclass) = 1 AND status = 'ok'
        FROM pgrelay.scheduled_job_runs('nightly-vacuum')""",
    "exchange-rates failed, and is still scheduled": """
        SELECT last_status = 'error' AND next_run_at > now()
        FROM pgrelay.list_scheduled_jobs() WHERE name = 'exchange-rates'""",
    "month-end-close is set for 18:00 London time on a last business day": """
        SELECT due::time = '18:00' AND extract(isodow FROM due) <= 5 AND extract(day FROM due) >= 26
        FROM pgrelay.list_scheduled_jobs(), timezone('Europe/London', next_run_at) AS due
        WHERE name = 'month-end-close'""",
    "the daily-report workflow loaded its rows, failed at convert, and blocked analyze": """
        SELECT array_agg(status ORDER BY step_number) = '{ok,error,blocked}'
        FROM pgrelay.workflow_steps WHERE name = 'daily-report'""",
    "the one step of vacuum-tenants ran in each of the three tenants' databases": """
        SELECT array_agg(item ORDER BY item) = '{tenant_acme,tenant_globex,tenant_initech}'
        FROM pgrelay.workflow_steps WHERE name = 'vacuum-tenants' AND item IS NOT NULL AND status = 'ok'""",
    "the send_receipt event wrote its receipt": """
        SELECT count(*) = 1 FROM shop.receipts""",
    "the charge_card event failed once, and its retry paid the order": """
        SELECT paid_at IS NOT NULL AND (SELECT last_value = 2 FROM shop.gateway_attempts)
        FROM shop.orders WHERE id = 1002""",
    "the tell_warehouse webhook reached a local receiver, which verified its signature": """
        SELECT status = 'ok' AND detail = 'signature verified'
        FROM pgrelay.log WHERE channel = 'tell_warehouse'""",
}

_FIX = """SELECT pgrelay.schedule_workflow('daily-report', '0 6 * * *', ARRAY[
    pgrelay.step('load',    'INSERT INTO shop.report_rows SELECT id, total FROM shop.orders'),
    pgrelay.step('convert', 'UPDATE shop.report_rows SET total = total * 1.1'),
    pgrelay.step('analyze', 'ANALYZE shop.report_rows')]);
SELECT pgrelay.retry_workflow(run_id) FROM pgrelay.workflow_runs WHERE status = 'error';
"""
_CLAIMS_ONCE_FIXED = {
    "daily-report went on from convert, and did not load again": """
        SELECT status = 'ok' AND (SELECT count(*) = 20000 AND min(total) = 5.5 FROM shop.report_rows)
        FROM pgrelay.workflow_runs WHERE name = 'daily-report'""",
}
_STEPS = "SELECT step, status, attempt, message FROM pgrelay.workflow_steps WHERE name = 'daily-report'"

_TABLES = {
    "Steps: pgrelay.workflow_steps": """
        SELECT name, step, item, status, attempt FROM pgrelay.workflow_steps
        ORDER BY name, step_number, item NULLS FIRST""",
    "Jobs: pgrelay.list_scheduled_jobs()": """
        SELECT name, description, to_char(next_run_at, 'YYYY-MM-DD HH24:MI:SS') AS "next run (UTC)",
               run_count AS runs, last_status AS last
        FROM pgrelay.list_scheduled_jobs() ORDER BY job_id""",
    "Runs: pgrelay.scheduled_job_runs()": """
        SELECT name, to_char(scheduled_for, 'HH24:MI:SS.MS') AS due,
               to_char(started_at, 'HH24:MI:SS.MS') AS started, status, message
        FROM pgrelay.scheduled_job_runs() ORDER BY started_at""",
    "Events: pgrelay.log": """
        SELECT channel, to_char(started_at, 'HH24:MI:SS.MS') AS started, status,
               coalesce(message, command_tag || ': ' || detail) AS message
        FROM pgrelay.log WHERE channel IN ('send_receipt', 'charge_card', 'tell_warehouse')
        ORDER BY started_at""",
}
_STATUS_STYLES = {"ok": "green", "error": "red"}


@click.command()
def demo() -> None:
    """Watch jobs run on a throwaway PostgreSQL."""
    console = Console(highlight=False, markup=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    script = resources.files("pg_relay.sandbox").joinpath("demo.sql").read_text(encoding="utf-8")
    with (
        webhook_receiver() as secrets,
        _playground(secrets) as ground,
        psycopg.connect(ground.server.dsn(), autocommit=True) as db,
    ):
        console.print("\nScheduling a small shop's work:\n", style="bold")
        console.print(script.partition("-- Jobs and events\n")[2], soft_wrap=True)
        db.execute("SET TimeZone = 'UTC'")
        for tenant in _TENANTS:
            db.execute(f"CREATE DATABASE tenant_{tenant} OWNER pgrelay".encode())
        db.execute(script.encode())
        console.print("Watching:\n", style="bold")
        _watch(console, _as_they_come_true(_CLAIMS, db, ground))
        console.print("\nCorrecting the workflow, and resuming its run:", style="bold")
        console.print(_table(db.execute(_STEPS)))
        console.print(_FIX, soft_wrap=True)
        db.execute(_FIX)
        _watch(console, _as_they_come_true(_CLAIMS_ONCE_FIXED, db, ground))
        for title, query in _TABLES.items():
            console.print(f"\n{title}", style="bold")
            console.print(_table(db.execute(query.encode())))
    console.print('The server is gone. "make sandbox" or "pg_relay sandbox" starts one to try things on.')


@click.command()
def sandbox() -> None:
    """Keep a throwaway PostgreSQL, a Processor and a dashboard running until Ctrl-C."""
    with (
        _playground() as ground,
        sample_data(ground.server),
        dashboard(ground.server) as url,
        ground.processor_log.open(errors="replace") as log,
    ):
        click.echo(f"\nIt has a shop's sample jobs, and a few things to mend. The dashboard:\n\n  {url}")
        psql = shlex.join([str(ground.server.binaries.bindir / "psql"), ground.server.dsn()])
        click.echo(f"\nConnect from another terminal:\n\n  {psql}\n\nand try:\n")
        click.echo("  SELECT pgrelay.schedule_job('hello', '5 seconds', 'SELECT 1');")
        click.echo("  SELECT name, started_at, status FROM pgrelay.scheduled_job_runs();\n")
        click.echo("Ctrl-C stops the server and deletes its data. The Processor's log follows.\n")
        try:
            while ground.processor.poll() is None:
                time.sleep(0.2)
                click.echo(log.read(), nl=False)
        except KeyboardInterrupt:
            return
        raise click.ClickException(f"the Processor stopped\n{log.read()}")


@contextmanager
def _playground(variables: Mapping[str, str] | None = None) -> Iterator[Playground]:
    try:
        with playground(variables) as ground:
            click.echo(f"Started PostgreSQL {ground.server.binaries.version} with pg_relay, and a Processor.")
            yield ground
    except (SandboxError, psycopg.Error) as error:
        raise click.ClickException(str(error)) from error


def _watch(console: Console, claims: Iterator[str]) -> None:
    for claim in claims:
        console.print(Text.assemble(("  ok  ", "green"), claim))


def _as_they_come_true(
    claims: Mapping[str, str], db: psycopg.Connection, ground: Playground
) -> Iterator[str]:
    pending = dict(claims)
    deadline = time.monotonic() + _DEADLINE_SECONDS
    while pending:
        if time.monotonic() > deadline or ground.processor.poll() is not None:
            missing = "".join(f"\n  {claim}" for claim in pending)
            log = ground.processor_log.read_text(errors="replace")
            raise click.ClickException(f"this did not happen:{missing}\nThe Processor's log:\n{log}")
        time.sleep(0.1)
        for claim, proof in list(pending.items()):
            if db.execute(proof.encode()).fetchone() == (True,):
                del pending[claim]
                yield claim


def _table(cursor: psycopg.Cursor) -> Table:
    table = Table(*(column.name for column in cursor.description or ()), box=box.SIMPLE_HEAD)
    for row in cursor:
        cells = ("" if value is None else str(value) for value in row)
        table.add_row(*(Text(cell, _STATUS_STYLES.get(cell, "")) for cell in cells))
    return table
