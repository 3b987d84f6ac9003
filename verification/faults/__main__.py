"""`make faults`: the fault run, the sabotaged copies and the floods. Prints the result as Markdown."""

import signal
import tempfile
import time
from pathlib import Path

import click
import psycopg

from pg_relay.cli.install import psycopg_client
from pg_relay.install import SOURCE_ROOT, install
from pg_relay.sandbox import Server, find_postgres
from verification.faults import campaign, floods, report
from verification.faults.checker import check
from verification.faults.recovery import recovery_seconds
from verification.faults.report import Section
from verification.faults.rig import ProcessorProcess
from verification.faults.sabotage import SABOTAGES, sabotaged_source

STAGES = ("faults", "sabotage", "floods")


def _say(message: str) -> None:
    click.echo(message, err=True)


def _run_faults(count: int, seed: int, logs: Path | None) -> list[Section]:
    started = time.monotonic()
    plan = campaign.rounds(count, seed, lambda done: _say(f"{done} of {count} faults"))
    evidence = campaign.conduct(plan, seed, logs=logs)
    return [
        report.outcome(evidence, check(evidence), seed, time.monotonic() - started),
        report.recovery(recovery_seconds(evidence)),
    ]


def _run_sabotages(seed: int) -> Section:
    results = []
    for sabotage in SABOTAGES.values():
        _say(sabotage.description)
        with tempfile.TemporaryDirectory() as folder:
            root = sabotaged_source(SOURCE_ROOT, sabotage, Path(folder))
            evidence = campaign.conduct(campaign.listed(sabotage.faults), seed, root)
        results.append((sabotage, len(evidence.history.faults), check(evidence)))
    return report.sabotages(results)


def _run_floods() -> Section:
    results = []
    with Server() as server, psycopg.connect(server.dsn(), autocommit=True) as connection:
        install(psycopg_client(server.dsn()))
        for flood in floods.floods():
            _say(flood.description)
            processor = ProcessorProcess(server.dsn(user="pgrelay"), server.socket_dir / "processor.log")
            try:
                results.append(
                    (flood, floods.endure(connection, flood), floods.peak_megabytes(processor.pid))
                )
            finally:
                processor.kill()
    return report.floods(results)


@click.command()
@click.option("--faults", "count", type=click.IntRange(1), default=1000, show_default=True, help="At least.")
@click.option("--seed", type=int, default=1, show_default=True, help="Of the workload and the faults' order.")
@click.option("--only", type=click.Choice(STAGES), multiple=True, help="Run this stage. May be repeated.")
@click.option(
    "--logs",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the fault run's server and Processor logs in this folder.",
)
@click.option(
    "--page",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also put the result in this page, in place of its last section, Result.",
)
def main(count: int, seed: int, only: tuple[str, ...], logs: Path | None, page: Path | None) -> None:
    """Inject faults under load and check the guarantees. PG_VERSION picks the server."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # So that the Processors are stopped.
    stages = only or STAGES
    sections = [report.setting(find_postgres().version)]
    if "faults" in stages:
        sections += _run_faults(count, seed, logs)
    if "sabotage" in stages:
        sections.append(_run_sabotages(seed))
    if "floods" in stages:
        sections.append(_run_floods())
    text = "\n\n".join(section.text for section in sections)
    click.echo(text)
    if page:
        report.write_into(page, text)
    raise SystemExit(not all(section.passed for section in sections))


if __name__ == "__main__":
    main()
