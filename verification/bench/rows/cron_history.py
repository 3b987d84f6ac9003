"""pg_cron's usual clean-up job, through the cron part's view and on a table like pg_cron's."""

import time

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from verification.bench import bulk
from verification.bench.results import Record, check
from verification.bench.stage import Stage
from verification.bench.targets import Line, Ratio
from verification.bench.turns import Row, Steps

_SUBJECTS = {"the view": "cron.job_run_details", "a table": "plain"}
_DELETE = Line(
    "delete",
    "Deleting {rows:,} rows of `cron.job_run_details`",
    "ms",
    (Ratio("the view", "a table", "≤", 4),),
)


def _cron_history(stage: Stage, record: Record) -> Steps:
    rows = record.sizes["rows"] = stage.plan.scaled(100_000)
    for _ in range(stage.plan.repeats):
        yield 5 + rows / 30_000
        with stage.database() as db:
            install(psycopg_client(stage.server.dsn(db.info.dbname)), "cron")
            db.execute("SELECT cron.schedule('job', '@daily', 'SELECT 1'); SELECT pgrelay.run_job_now('job')")
            first = db.value("SELECT run_id FROM pgrelay.claim(1, 1)")
            db.execute("SELECT pgrelay.finish(%s, p_command_tag := 'SELECT 1')", [first])
            bulk.copy_row(db, "pgrelay.log", first, range(1, rows))
            db.execute("CREATE TABLE plain AS TABLE cron.job_run_details")
            db.execute("ALTER TABLE plain ADD PRIMARY KEY (runid)")
            db.execute("VACUUM ANALYZE")
            for subject, relation in _SUBJECTS.items():
                stage.checkpoint()
                with db.transaction():
                    started = time.perf_counter()
                    deleted = db.execute(f"DELETE FROM {relation} WHERE end_time < now()").rowcount
                    record.add("delete", subject, 1000 * (time.perf_counter() - started))
                check("rows deleted", deleted, rows)


CRON_HISTORY = Row("cron_history", (_DELETE,), _cron_history)
