"""What a fault run leaves behind. Instants are epoch seconds; the server shares this machine's clock."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from verification import ledger
from verification.faults.receivers import Receipt
from verification.faults.rig import Rig
from verification.faults.workload import Job

Occurrence = tuple[str, float]
"""A job or event, and when it was due."""


class Fault(NamedTuple):
    kind: str
    at: float
    runs: tuple[int, ...] = ()
    """The runs that were cut off, where their recovery is timed."""
    jobs: tuple[str, ...] = ()
    """The jobs of those runs."""
    outage_from: float | None = None
    """No work could be done from then until `at`."""


@dataclass
class Hold:
    """A job was paused or unscheduled while the run ids after the first, up to the last, were drawn."""

    name: str
    first_run_id: int
    last_run_id: int | None = None


class Move(NamedTuple):
    """A job was rescheduled to the even (0) or the odd (1) seconds."""

    name: str
    began: float
    ended: float
    parity: int


class Sighting(NamedTuple):
    """The kinds, subjects and severities in pgrelay.problems at one instant."""

    at: float
    rows: list[tuple[str, str, str]]


@dataclass
class History:
    """What the injector did and saw."""

    faults: list[Fault] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    began_at: float = 0
    """When the workload was all registered."""
    calm_at: float = 0
    """When the last fault was over."""


@dataclass
class Run:
    """One execution of an action, in its own words."""

    name: str
    due: float
    run_id: int
    started: float
    ended: float | None = None
    crowded: tuple[str, ...] = ()
    """What it should have had to itself, and found taken."""
    prefetched: bool = False
    """It had been claimed before the previous run on its backend began."""
    shared: bool = False
    """It was in the transaction of that run."""

    @property
    def occurrence(self) -> Occurrence:
        return self.name, self.due


class Effect(NamedTuple):
    name: str
    due: float
    run_id: int


class Audit(NamedTuple):
    run_id: int
    job_name: str | None
    due: float
    status: str
    sqlstate: str | None
    message: str | None
    skipped_slots: int
    backend_pid: int | None
    launched: float
    recovered: bool = False
    """It is `ok` on the word of its commit mark."""
    queue_id: int = 0

    @property
    def cut_short(self) -> bool:
        return self.status == "interrupted" or (self.message or "").startswith("interrupted 3 times")


class Flows(NamedTuple):
    """Runs of workflows. A label names one to the witness."""

    started: list[str]
    resumed: list[str]
    statuses: dict[int, str]
    """By pg_relay's own account."""


@dataclass
class Evidence:
    history: History
    jobs: Sequence[Job]
    runs: list[Run]
    """In order of starting."""
    effects: list[Effect]
    owed: set[Occurrence]
    retried: set[Occurrence]
    # The rest is pg_relay's own account. It is checked against the above.
    audits: list[Audit]
    run_counts: dict[str, int]
    left_running: list[str]
    # Of work that does not call the witness.
    other_audits: list[Audit] = field(default_factory=list)
    sent: dict[str, int] = field(default_factory=dict)
    """The id of each message that a receiver is to see."""
    receipts: list[Receipt] = field(default_factory=list)
    beats: dict[str, list[float]] = field(default_factory=dict)
    """When each job or channel that was made to stand still succeeded."""
    flows: Flows = field(default_factory=lambda: Flows([], [], {}))
    merges_sent: dict[str, list[int]] = field(default_factory=dict)
    """For each merge key, the newest payload of each transaction, in order."""
    merges_ran: dict[str, list[int]] = field(default_factory=dict)
    wrong_in_ledger: list[str] = field(default_factory=list)


_WITNESS_LINE = re.compile(r"\[(\d+)\] \S+ LOG: +witness (start|end) (\{.*\})$", re.MULTILINE)
# Where there is a ledger, every step is of its workflow.
_WITHOUT_WITNESS = """
    coalesce(job_name, channel) ~ '^(stalled|probe|flow|ledger|merged|webhook|email|a?sync|hung)'
    OR (channel = 'pg_relay.step' AND to_regnamespace('ledger') IS NOT NULL)"""
_DUE = "extract(epoch FROM scheduled_for)::float8"


def read_runs(server_log: str) -> list[Run]:
    runs: list[Run] = []
    latest: dict[str, Run] = {}
    claimed_by_then: dict[str, int] = {}
    transactions: dict[str, str] = {}
    for backend, mark, text in _WITNESS_LINE.findall(server_log):
        line = json.loads(text)
        if mark == "start":
            run = Run(line["name"], line["due"], line["run_id"], line["at"], crowded=tuple(line["crowded"]))
            run.prefetched = run.run_id <= claimed_by_then.get(backend, 0)
            claimed_by_then[backend] = line["last_run_id"] or 0
            run.shared = transactions.get(backend) == line["transaction"]
            transactions[backend] = line["transaction"]
            runs.append(run)
            latest[backend] = run
        else:
            latest[backend].ended = line["at"]
    return sorted(runs, key=lambda run: run.started)


def gather(rig: Rig, history: History, jobs: Sequence[Job]) -> Evidence:
    sql = rig.sql
    audits = f"""SELECT id, job_name, {_DUE}, status, sqlstate, message, skipped_slots, backend_pid,
                        extract(epoch FROM started_at)::float8 AS launched,
                        status = 'ok' AND detail IS NOT NULL, queue_id
                 FROM pgrelay.log WHERE ({_WITHOUT_WITNESS}) = %s ORDER BY id"""
    beats = "SELECT name, array_agg(date_part('epoch', at)) FROM witness.beat GROUP BY name"
    effects = rig.in_each_database(f"SELECT at, name, {_DUE}, run_id FROM witness.effect")
    merges = "SELECT key, array_agg(number ORDER BY at) FROM witness.merge WHERE ran = %s GROUP BY key"
    running = """SELECT 'run ' || run_id FROM pgrelay.lease
                 UNION ALL SELECT 'row ' || id FROM pgrelay.queue WHERE run_id <> 0
                 UNION ALL SELECT 'job ' || name FROM pgrelay.list_scheduled_jobs() WHERE state = 'running'"""
    return Evidence(
        history,
        jobs,
        read_runs(rig.server_log()),
        [Effect(*row[1:]) for row in sorted(effects)],
        {tuple(row) for row in sql(f"SELECT name, {_DUE} FROM witness.owed")},
        {tuple(row) for row in sql(f"SELECT name, {_DUE} FROM witness.retried")},
        [Audit(*row) for row in sql(audits, False)],
        dict(sql("SELECT name, run_count FROM pgrelay.list_scheduled_jobs()")),
        [row[0] for row in sql(running)],
        [Audit(*row) for row in sql(audits, True)],
        dict(sql("SELECT name, queue_id FROM witness.sent")),
        rig.receivers.receipts,
        dict(sql(beats)),
        Flows(
            [row.label for row in sql("TABLE witness.started")],
            [row.label for row in sql("TABLE witness.resumed")],
            dict(sql("SELECT run_id, status FROM pgrelay.workflow_runs WHERE name ~ '^flow'")),
        ),
        dict(sql(merges, False)),
        dict(sql(merges, True)),
        ledger.violations(sql),
    )
