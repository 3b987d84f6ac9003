"""`make faults`: the fault run, the sabotaged copies and the floods. Prints the result as Markdown."""

import random
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import psycopg

from pg_relay.cli.install import psycopg_client
from pg_relay.install import SOURCE_ROOT, install
from pg_relay.sandbox import Server, find_postgres
from verification.faults import batches, campaign, clock, failover, floods, remote, report
from verification.faults.bursts import Bursts
from verification.faults.checker import check
from verification.faults.features import DeliveriesAndStalls
from verification.faults.periods import Periods
from verification.faults.recovery import recovery_seconds
from verification.faults.report import Section
from verification.faults.rig import ProcessorProcess
from verification.faults.sabotage import SABOTAGES, sabotaged_source
from verification.faults.stalls import JOB_SECONDS
from verification.faults.steps import UnderSteps
from verification.faults.workflows import Workflows
from verification.faults.workload import Workload

STAGES = (
    *("faults", "bursts", "batches", "workflows", "periods", "deliveries"),
    *("clock", "failover", "remote", "sabotage", "floods"),
)
REPORT = Path(__file__).parents[2] / "FAULTS.md"
FAILED_LOGS = Path("build/faults")
_FAULTS = 500
_FAILOVERS = 3
# Bursts, batches, workflows, periods and the other server each get this share of --faults.
_SHARE = 0.25
# Long enough for a stall to outlast the thresholds.
_STALL_SECONDS = JOB_SECONDS + 12


def _say(message: str) -> None:
    click.echo(message, err=True)


class Campaign(NamedTuple):
    title: str
    load: type[Workload]
    plan: campaign.Plan


def _batch_faults(count: int, seed: int) -> list[str]:
    kinds = [*batches.FAULTS * max(count // len(batches.FAULTS), 1), *campaign.SERVER_FAULTS]
    return random.Random(seed).sample(kinds, len(kinds))


def _campaigns(count: int, seed: int) -> dict[str, Campaign]:
    def progress(done: int) -> None:
        _say(f"{done} of {count} faults")

    shorter = campaign.ending_in_a_freeze(int(count * _SHARE), seed)
    return {
        "faults": Campaign("Mixed workload", Workload, campaign.rounds(count, seed, progress)),
        "bursts": Campaign("Bursts", Bursts, shorter),
        "batches": Campaign(
            "Batches among leases", batches.Batches, campaign.listed(_batch_faults(int(count * _SHARE), seed))
        ),
        "workflows": Campaign("Workflows", Workflows, shorter),
        "periods": Campaign("Periods", Periods, shorter),
        "deliveries": Campaign(
            "Deliveries and stalls", DeliveriesAndStalls, campaign.lasting(_STALL_SECONDS, seed)
        ),
        "clock": Campaign("Steps of the clock", UnderSteps, campaign.listed(campaign.CLOCK_FAULTS)),
    }


def run_campaign(which: Campaign, seed: int, logs: Path, keep: bool) -> list[Section]:
    """The logs stay if the run fails or breaks off."""
    _say(f"Logs will be in {logs} if this run fails.")
    started = time.monotonic()
    evidence = campaign.conduct(which.plan, seed, logs=logs, load=which.load)
    sections = [report.outcome(which.title, evidence, check(evidence), seed, time.monotonic() - started)]
    if which.load is Workload:
        sections.append(report.recovery(recovery_seconds(evidence)))
    if not keep and all(section.passed for section in sections):
        shutil.rmtree(logs)
    return sections


def _run_failovers(seed: int, logs: Path, keep: bool) -> Section:
    _say(f"Logs will be in {logs} if this run fails.")
    started = time.monotonic()
    evidence = failover.conduct(_FAILOVERS, seed, logs=logs)
    section = report.failovers(evidence, seed, time.monotonic() - started)
    if section.passed and not keep:
        shutil.rmtree(logs)
    return section


def _run_remote(count: int, seed: int, logs: Path, keep: bool) -> Section:
    _say(f"Logs will be in {logs} if this run fails.")
    started = time.monotonic()
    section = report.on_another_server(remote.conduct(count, seed, logs), seed, time.monotonic() - started)
    if section.passed and not keep:
        shutil.rmtree(logs)
    return section


def _run_sabotages(seed: int) -> Section:
    results = []
    for sabotage in SABOTAGES.values():
        _say(sabotage.description)
        with tempfile.TemporaryDirectory() as folder:
            root = sabotaged_source(SOURCE_ROOT, sabotage, Path(folder))
            results.append((sabotage, *sabotage.trial(seed, root)))
    return report.sabotages(results)


def _run_floods() -> Section:
    results = []
    with Server() as server, psycopg.connect(server.dsn(), autocommit=True) as connection:
        install(psycopg_client(server.dsn()))
        for flood in floods.floods():
            _say(flood.description)
            processor = ProcessorProcess(server.dsn(user="pgrelay"), server.socket_dir / "processor.log", 4)
            try:
                results.append(
                    (flood, floods.endure(connection, flood), floods.peak_megabytes(processor.pid))
                )
            finally:
                processor.kill()
    return report.floods(results)


def _sections(stages: tuple[str, ...], count: int, seed: int, logs: Path | None) -> Iterator[Section]:
    yield report.setting(find_postgres().version)
    for stage, which in _campaigns(count, seed).items():
        if stage == "clock" and stage in stages and not clock.LIBRARY:
            # It fails the run only if it was asked for by name.
            yield Section(f"**{which.title}: not run**, as libfaketime is not installed.", stages == STAGES)
        elif stage in stages:
            yield from run_campaign(which, seed, (logs or FAILED_LOGS) / f"{stage}-{seed}", keep=bool(logs))
    if "failover" in stages:
        yield _run_failovers(seed, (logs or FAILED_LOGS) / f"failover-{seed}", keep=bool(logs))
    if "remote" in stages:
        yield _run_remote(
            max(int(count * _SHARE), 1), seed, (logs or FAILED_LOGS) / f"remote-{seed}", bool(logs)
        )
    if "sabotage" in stages:
        yield _run_sabotages(seed)
    if "floods" in stages:
        yield _run_floods()


@click.command()
@click.option(
    "--faults", "count", type=click.IntRange(1), default=_FAULTS, show_default=True, help="At least."
)
@click.option("--seed", type=int, default=1, show_default=True, help="Of the workload and the faults' order.")
@click.option("--only", type=click.Choice(STAGES), multiple=True, help="Run this stage. May be repeated.")
@click.option(
    "--logs",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"Keep the server's and Processors' logs in this folder. A failed run's go to {FAILED_LOGS}.",
)
def main(count: int, seed: int, only: tuple[str, ...], logs: Path | None) -> None:
    """Inject faults under load and check the guarantees. PG_VERSION picks the server.

    Only a full run replaces FAULTS.md.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # So that the Processors are stopped.
    sections = []
    for section in _sections(only or STAGES, count, seed, logs):
        click.echo(section.text + "\n")
        sections.append(section)
    if not only and count >= _FAULTS:
        report.write(REPORT, sections)
    raise SystemExit(not all(section.passed for section in sections))


if __name__ == "__main__":
    main()
