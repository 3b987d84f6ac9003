"""Filling pg_relay's tables quickly, with copies of a row that pg_relay's own functions wrote."""

from verification import backlogs
from verification.bench.stage import Database

NUMBERED_INSERT = "format('INSERT INTO sink (n) VALUES (%s)', i)"


def copy_row(db: Database, table: str, row_id: int, numbers: range, **changes: str) -> None:
    """One copy with a new id for each number `i`. `changes` are SQL expressions over `i` and the original."""
    backlogs.copy_row(db, table, f"id = {row_id}", numbers, **changes)


def add_daily_jobs(db: Database, count: int, hours_ahead: int) -> None:
    """Jobs `job 1` onwards, next due at some minute of the hour that is `hours_ahead` from this one."""
    hour = f"(date_trunc('hour', now()) + interval '{hours_ahead} hours')"
    first = db.value("SELECT pgrelay.schedule_job('job 1', '0 0 * * *', 'INSERT INTO sink (n) VALUES (1)')")
    spec = f"concat_ws(' ', mod(i, 60), extract(hour FROM {hour}), '* * *')"
    run_at = f"{hour} + mod(i, 60) * interval '1 minute'"
    db.execute(f"""
        UPDATE pgrelay.queue SET spec = {spec}, run_at = {run_at}
        FROM (SELECT 1 AS i) AS one WHERE id = {first}
    """)
    changes = {"job_name": "'job ' || i", "payload": NUMBERED_INSERT, "spec": spec, "run_at": run_at}
    copy_row(db, "pgrelay.queue", first, range(2, count + 1), **changes)


def add_job_with_gaps(db: Database, name: str, count: int) -> None:
    """A job that catches up, and has failed in every second minute. No Processor may be running."""
    job = db.value("SELECT pgrelay.schedule_job(%s, '1 minute', 'SELECT 1', p_catch_up := true)", name)
    db.execute("UPDATE pgrelay.queue SET run_at = now() WHERE id = %s", [job])
    db.execute("SELECT pgrelay.finish(run_id, 'error') FROM pgrelay.claim()")
    earlier = {edge: f"{edge} - i * interval '2 minutes'" for edge in ("from_at", "to_at")}
    backlogs.copy_row(db, "pgrelay._coverage", "true", range(1, count), key="i::text", **earlier)
    db.execute(
        """UPDATE pgrelay.queue SET run_at = now() + interval '1 day', last_status = 'ok',
                  failing_since = NULL, period.from_at = (SELECT min(from_at) FROM pgrelay._coverage)
           WHERE id = %s""",
        [job],
    )


def add_due_events(db: Database, count: int) -> None:
    first = db.value("SELECT pgrelay.notify('work', '1', now() - interval '1 hour')")
    run_at = "original.run_at + i * interval '1 microsecond'"
    copy_row(db, "pgrelay.queue", first, range(2, count + 1), payload="i::text", run_at=run_at)


def drop_indexes(db: Database, table: str) -> list[str]:
    """Returns the statements that build them again. The primary key stays."""
    indexes = db.execute(
        """SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index
           WHERE indrelid = %s::regclass AND NOT indisprimary""",
        [table],
    ).fetchall()
    for name, _ in indexes:
        db.execute(f"DROP INDEX {name}")
    return [definition for _, definition in indexes]
