"""Registering or managing a job reads as many rows, however many came before it in the transaction."""

import pytest

from tests.jobs import YEARLY, schedule, value

ROWS_READ = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
               WHERE relnamespace = 'pgrelay'::regnamespace"""
REGISTER_AND_MANAGE = f"""
    SELECT pgrelay.schedule_job(n::text, '{YEARLY}', 'SELECT 1'),
           pgrelay.alter_job(n::text, '{{"timeout": "1 min"}}'),
           pgrelay.pause_job(n::text), pgrelay.resume_job(n::text), pgrelay.run_job_now(n::text)
    FROM generate_series(%s::integer, %s) AS n"""


@pytest.mark.parametrize("jobs_when_analysed", [None, 0, 1])
def test_the_hundredth_job_reads_no_more_rows_than_the_tenth(db, jobs_when_analysed):
    if jobs_when_analysed:
        schedule(db)
    if jobs_when_analysed is not None:
        db.execute("VACUUM ANALYZE pgrelay.queue, pgrelay._job_change")
    rows = []
    with db.transaction():
        for first, last in (1, 9), (10, 10), (11, 99), (100, 100):
            before = value(db, ROWS_READ)
            db.execute(REGISTER_AND_MANAGE, [first, last])
            rows.append(value(db, ROWS_READ) - before)
    assert 0 < rows[3] <= rows[1] + 10
