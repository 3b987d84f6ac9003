"""Ad-hoc jobs beside pg_cron: many due at one instant, and the lateness of one."""

import math
import time

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from verification.bench.bulk import NUMBERED_INSERT
from verification.bench.peers import pg_cron
from verification.bench.results import Record, check
from verification.bench.stage import RELAY_SUCCESSES, Database, Stage, sleep_until
from verification.bench.targets import Limit, Line, Ratio
from verification.bench.turns import TOP_OF_MINUTE, Row, Steps

_ONE_ROLE, _TEN_ROLES = "cron.schedule", "cron.schedule, 10 roles"
_WITH_SETTINGS = "with p_settings"
_BURST = Line(
    "burst",
    "{jobs:,} jobs due at once, time to the last",
    "ms",
    (
        Ratio("pg_cron", "pg_relay", "≥", 12),
        Ratio("pg_cron", _ONE_ROLE, "≥", 12),
        Ratio(_WITH_SETTINGS, "pg_relay", "≤", 2),
    ),
    peers=("pg_cron",),
)
_ROLES = Line(
    "roles", "… shared among ten roles", "ms", (Ratio("pg_cron", _TEN_ROLES, "≥", 10),), peers=("pg_cron",)
)
_LATENESS = Line(
    "lateness",
    "One job's lateness",
    "ms",
    (Ratio("pg_relay", "pg_cron", "≤", 1), Limit("pg_relay", "p99", 20)),
    peers=("pg_cron",),
)

_ROLE_NAMES = [f"team_{n}" for n in range(10)]
_INSERT = NUMBERED_INSERT.replace("%", "%%")


def _burst(stage: Stage, record: Record) -> Steps:
    jobs = record.sizes["jobs"] = stage.plan.scaled(1000)
    with stage.connect() as db:
        for role in _ROLE_NAMES:
            db.execute(f"CREATE ROLE {role} LOGIN IN ROLE pgrelay_user")
    for _ in range(stage.plan.repeats):
        yield 8
        record.add("burst", "pg_relay", _pooled_burst(stage, jobs))
        yield 8
        record.add("burst", _WITH_SETTINGS, _pooled_burst(stage, jobs, '{"work_mem": "64MB"}'))
        yield 10
        record.add("burst", _ONE_ROLE, _compatible_burst(stage, jobs, ["postgres"]))
        yield 10
        record.add("roles", _TEN_ROLES, _compatible_burst(stage, jobs, _ROLE_NAMES))
        yield from _pg_crons_turn(stage, record, _BURST, jobs, ["postgres"])
        yield from _pg_crons_turn(stage, record, _ROLES, jobs, _ROLE_NAMES)


def _lateness(stage: Stage, record: Record) -> Steps:
    runs = stage.plan.scaled(math.ceil(100 / stage.plan.repeats), least=3)
    for _ in range(stage.plan.repeats):
        yield runs + 3
        record.add("lateness", "pg_relay", *_relay_lateness(stage, runs))
        yield from _pg_crons_turn(stage, record, _LATENESS, 1, ["postgres"])


def _pg_crons_turn(stage: Stage, record: Record, line: Line, jobs: int, roles: list[str]) -> Steps:
    """pg_cron runs in both modes in the first round, and then in whichever leads."""
    leader = line.best(record, "pg_cron") or (line is _ROLES and _BURST.best(record, "pg_cron"))
    for mode in filter(record.wants, [leader] if leader else pg_cron.MODES):
        yield TOP_OF_MINUTE
        with record.trial_of(mode), pg_cron.running(stage, mode) as db:
            due = pg_cron.next_minute()
            _cron_schedule(db, time.strftime("%M %H * * *", time.gmtime(due)), jobs, roles)
            record.add(line.key, mode, _milliseconds_to_last(db, due, jobs, pg_cron.SUCCESSES))


def _cron_schedule(db: Database, spec: str, jobs: int, roles: list[str]) -> None:
    """The same statement for pg_cron and for the cron part. The roles' jobs are dealt out in turn."""
    db.execute(
        f"""SELECT cron.schedule_in_database('job ' || i, %s, {_INSERT}, current_database(), role)
            FROM generate_series(1, %s) AS i, LATERAL (SELECT (%s::text[])[i %% %s + 1]) AS r (role)""",
        [spec, jobs, roles, len(roles)],
    )


def _pooled_burst(stage: Stage, jobs: int, settings: str | None = None) -> float:
    with stage.database() as db:
        return burst_in(stage, db, jobs, settings)


def burst_in(stage: Stage, db: Database, jobs: int, settings: str | None = None) -> float:
    with stage.processor(db):
        _warm_up(db)
        due = math.ceil(time.time() + 2 + jobs / 400)
        db.execute(
            f"""SELECT pgrelay.schedule_job('job ' || i, %s, {_INSERT}, p_settings := %s)
                FROM generate_series(1, %s) AS i""",
            [time.strftime("%S %M %H * * *", time.gmtime(due)), settings, jobs],
        )
        return _milliseconds_to_last(db, due, jobs, RELAY_SUCCESSES)


def _compatible_burst(stage: Stage, jobs: int, roles: list[str]) -> float:
    """The jobs' next occurrence is moved forward, which saves waiting for the top of a minute."""
    with stage.database() as db:
        install(psycopg_client(stage.server.dsn(db.info.dbname)), "cron")
        with stage.processor(db):
            _warm_up(db)
            _cron_schedule(db, time.strftime("%M %H * * *", time.gmtime(time.time() - 120)), jobs, roles)
            due = math.ceil(time.time() + 3)
            db.execute("UPDATE pgrelay.queue SET run_at = to_timestamp(%s) WHERE spec IS NOT NULL", [due])
            return _milliseconds_to_last(db, due, jobs, RELAY_SUCCESSES)


def _warm_up(db: Database) -> None:
    """With one run, as pg_cron is."""
    db.execute("SELECT pgrelay.schedule_once('warm-up', now(), 'SELECT 1')")
    db.wait_for_count("warm-up runs", RELAY_SUCCESSES, 1)
    db.execute("DELETE FROM pgrelay.log")


def _milliseconds_to_last(db: Database, due: int, jobs: int, successes: str) -> float:
    check("jobs registered before they were due", time.time() < due, True)
    sleep_until(due + 0.5)
    db.wait_for_work(jobs, successes)
    return 1000 * (db.value("SELECT date_part('epoch', max(at)) FROM sink") - due)


def _relay_lateness(stage: Stage, runs: int) -> list[float]:
    """The first run is left out as a warm-up, which pg_cron gets too."""
    with stage.database() as db, stage.processor(db):
        db.execute("SELECT pgrelay.schedule_job('tick', '* * * * * *', 'INSERT INTO sink (n) VALUES (1)')")
        sleep_until(math.ceil(time.time()) + runs + 0.5)
        db.wait_for_count("runs", f"SELECT least(({RELAY_SUCCESSES}), {runs + 1})", runs + 1)
        audit = db.execute("SELECT status, scheduled_for FROM pgrelay.log ORDER BY id").fetchall()[: runs + 1]
        inserted = db.column("SELECT at FROM sink ORDER BY at")[: runs + 1]
        check("statuses", {status for status, _ in audit}, {"ok"})
        check("rows inserted", len(inserted), runs + 1)
        return [1000 * (at - due).total_seconds() for at, (_, due) in zip(inserted, audit, strict=True)][1:]


BURST = Row("burst", (_BURST, _ROLES), _burst)
LATENESS = Row("lateness", (_LATENESS,), _lateness)
