"""Queuing many events in one call: from SQL, from Python, and from a watermark table."""

import time
from collections.abc import Callable

from verification.bench import empty_handlers
from verification.bench.results import Record, check
from verification.bench.stage import Database, Stage
from verification.bench.targets import Line, Ratio
from verification.bench.turns import Row, Steps

_SEND = Line(
    "send",
    "{events:,} events in one call",
    "µs an event",
    (Ratio("`notify_many`", "INSERT", "≤", 2), Ratio("`send_many`", "`notify_many`", "≤", 1.5)),
)
_RELAY = Line(
    "relay",
    "{events:,} due rows of a watermark table in one call",
    "µs a row",
    (Ratio("`relay_due`", "`claim_due`", "≤", 2),),
)

_SET_UP = """
    SELECT pgrelay.register_channel('empty', 'worker', NULL);
    CREATE TABLE job (id bigint PRIMARY KEY, s pgrelay.schedule, next_run_at timestamptz,
                      last_run_at timestamptz, enabled boolean DEFAULT true);
    CREATE INDEX ON job (next_run_at) WHERE enabled"""
_ADD_DUE_ROWS = "INSERT INTO job SELECT i, 'every day at 9am', now() FROM generate_series(1, %s) AS i"
# Straight into our queue and its indexes, with no checks and no ids to return.
_INSERT = """
    INSERT INTO pgrelay.queue (channel, owner, by_admin, payload, run_at, track, node_id)
    SELECT 'empty', current_user, true, unnest(string_to_array(%s, chr(10))), now(), 'event', 0"""
_NOTIFY_MANY = "SELECT pgrelay.notify_many('empty', string_to_array(%s, chr(10)))::text"


def _subjects(db: Database, count: int) -> dict[tuple[str, str], Callable[[], object]]:
    """SQL is handed its payloads ready made, and in the form that is quickest to pass."""
    calls = [(n, "rush") for n in range(count)]
    payloads = "\n".join(f'{{"order_id":{n},"note":"{note}"}}' for n, note in calls)
    return {
        ("send", "INSERT"): lambda: db.execute(_INSERT, [payloads]),
        ("send", "`notify_many`"): lambda: db.value(_NOTIFY_MANY, payloads),
        ("send", "`send_many`"): lambda: empty_handlers.empty.using(db).send_many(calls),
        ("relay", "`claim_due`"): lambda: db.value(
            "SELECT count(*) FROM pgrelay.claim_due(NULL::job, %s)", count
        ),
        ("relay", "`relay_due`"): lambda: db.value("SELECT pgrelay.relay_due('job', 'empty', %s)", count),
    }


def _bulk(stage: Stage, record: Record) -> Steps:
    count = record.sizes["events"] = stage.plan.scaled(10_000, least=100)
    yield 3 + stage.plan.repeats * count / 2000
    with stage.database() as db:
        db.execute(_SET_UP)
        for repeat in range(1 + 3 * stage.plan.repeats):
            for (line, subject), call in _subjects(db, count).items():
                db.execute("TRUNCATE job, pgrelay.queue CASCADE")
                if line == "relay":
                    db.execute(_ADD_DUE_ROWS, [count])
                began = time.perf_counter()
                call()
                seconds = time.perf_counter() - began
                queued = db.value("SELECT count(*) FROM pgrelay.queue")
                check("events queued", queued, 0 if subject == "`claim_due`" else count)
                check("rows still due", db.value("SELECT count(*) FROM job WHERE next_run_at <= now()"), 0)
                if repeat:  # The first round only loads and plans.
                    record.add(line, subject, 1e6 * seconds / count)


BULK = Row("bulk", (_SEND, _RELAY), _bulk)
