"""Loads of workflows, each a user's. Their runs start once the canaries are running."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil

from verification.bench.loads.load import Load, Ready, SetUp, user
from verification.bench.stage import Database, Stage, wait_until

_MEBIBYTE = 1 << 20
_ROW_BYTES = 32 * 1024

# Registers the workflow `load`, at a size. Returns how many runs of it to start.
Register = Callable[[Database, int], int]


def _runs_of(register: Register, is_under_way: Callable[[Database], object]) -> SetUp:
    @contextmanager
    def set_up(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
        def act(processor: psutil.Process) -> None:
            owner.execute("COMMIT")
            wait_until("the workflow", lambda: is_under_way(db))

        with user(stage, db) as owner:
            runs = register(owner, size)
            owner.execute("BEGIN")
            owner.execute("SELECT count(pgrelay.start_workflow('load')) FROM generate_series(1, %s)", [runs])
            yield Ready(act=act)

    return set_up


def _fan_out(db: Database, sql: str, query: str, at_a_time: int) -> int:
    db.execute(
        """SELECT pgrelay.schedule_workflow('load', 'manual', ARRAY[
               pgrelay.step('each', %s, p_for_each := %s, p_max_parallel := %s)])""",
        [sql, query, at_a_time],
    )
    return 1


def _slow_items(db: Database, size: int) -> int:
    return _fan_out(db, "SELECT pg_sleep(30)", f"SELECT generate_series(1, {size})", size)


def _big_step(db: Database, size: int) -> int:
    sql = "INSERT INTO sink (n) VALUES (1) --".ljust(1_000_000, "x")
    return _fan_out(db, sql, f"SELECT generate_series(1, {size})", size)


def _huge_list(db: Database, size: int) -> int:
    """One row more than that many MiB, so that a tenth is refused too."""
    rows = size * _MEBIBYTE // _ROW_BYTES + 1
    return _fan_out(
        db, "SELECT 1", f"SELECT rpad(i::text, {_ROW_BYTES}) FROM generate_series(1, {rows}) AS i", 1
    )


def _wide_runs(db: Database, size: int) -> int:
    db.execute(
        """SELECT pgrelay.schedule_workflow('load', 'manual', p_max_runs := %s, p_steps := array_agg(
                      pgrelay.step('step ' || i, 'INSERT INTO sink (n) VALUES (1)', p_after := '{}')))
           FROM generate_series(1, 100) AS i""",
        [size],
    )
    return size


def _a_step_has_run(db: Database) -> bool:
    return db.value("SELECT EXISTS (TABLE sink)")


def _has_ended(db: Database) -> bool:
    """A list that a tenth of a small --scale keeps within the limit is simply run."""
    return db.value("""SELECT EXISTS (SELECT FROM pgrelay.log WHERE job_name = 'load'
                                      AND (status = 'ok' AND cause <> 'step' OR message LIKE '%64 MiB%'))""")


LOADS = {
    name: Load(words, size, _runs_of(register, is_under_way), times_claims=False)
    for name, words, size, register, is_under_way in (
        ("slow_items", "A step with {:,} slow items, all in parallel", 240, _slow_items, Database.sleepers),
        ("wide_runs", "{:,} started runs of 100 parallel steps", 10_000, _wide_runs, _a_step_has_run),
        ("big_step", "A step of 1 MB with {:,} items, all in parallel", 1000, _big_step, _a_step_has_run),
        ("huge_list", "A `p_for_each` query that returns {:,} MiB", 640, _huge_list, _has_ended),
    )
}
