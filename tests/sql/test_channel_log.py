"""A channel's p_log, and the warning of an audit log that grows too large."""

import re

import psycopg
import pytest

from tests.jobs import call, claim, column, due_job, finish, notify, statuses, value

PROBLEMS = "SELECT kind || ' ' || severity FROM pgrelay.problems WHERE subject = 'chan'"


def test_errors_leaves_out_only_the_bare_successes_of_events(db):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match='unknown p_log "none"'):
        call(db, "register_channel", "chan", "sql", "SELECT 1", log="none")
    call(
        db,
        "register_channel",
        "chan",
        "sql",
        "SELECT 1 / $1::int",
        log=" Errors",
        max_retries=1,
        retry_delay="0",
    )
    call(db, "register_channel", "other", "sql", "SELECT 1", log="ALL")
    assert column(db, "SELECT log FROM pgrelay.channels WHERE name IN ('chan', 'other') ORDER BY name") == [
        "errors",
        "all",
    ]

    batched, failing = notify(db, "chan", "1"), notify(db, "chan", "0")
    call(db, "_run_batch", "chan", 2)
    leased, merged, answered = notify(db, "chan"), notify(db, "chan", merge_key="m"), notify(db, "chan")
    job, other = due_job(db, payload="1", channel="chan"), notify(db, "other")
    for run in claim(db):
        finish(db, run, output="7" if run.queue_id == answered else None)
    assert [statuses(db, each) for each in (batched, leased, merged)] == [[], [], []]
    assert [statuses(db, each) for each in (answered, job, other)] == [["ok"]] * 3
    assert statuses(db, failing) == ["error", "ok"]
    assert column(db, "SELECT id FROM pgrelay.queue") == [job]


def test_a_channel_that_logs_only_errors_is_failing_only_while_nothing_succeeds(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1 / $1::int", log="errors", max_retries=1)
    notify(db, "chan", "0")
    call(db, "_run_batch", "chan", 1)
    db.execute("UPDATE pgrelay.log SET finished_at = finished_at - interval '10 minutes'")
    assert column(db, PROBLEMS) == ["failing problem"]
    for _ in range(3):
        notify(db, "chan", "1")
        call(db, "_run_batch", "chan", 1)
    assert column(db, PROBLEMS) == []
    assert value(db, "SELECT count(*) FROM pgrelay._unlogged_success") == 1


@pytest.mark.parametrize("ids_for_a_row", [1, 7])
def test_problems_warns_of_a_log_that_is_on_course_for_50_gb(db, ids_for_a_row):
    """A row a second for three hours, of 270 bytes, is 23.3 MB a day."""
    db.execute(
        """INSERT INTO pgrelay.log (
               id, queue_id, started_at, finished_at, attempt, node_id, status, cause, channel, owner)
           SELECT n * %s, n, at, at, 1, 0, 'ok', 'event', 'chan', 'postgres'
           FROM generate_series(1, 10800) AS n,
                CAST(now() - (10800 - n) * interval '1 s' AS timestamptz) AS at""",
        [ids_for_a_row],
    )
    warnings = "SELECT message FROM pgrelay.problems WHERE (kind, severity) = ('large_log', 'warning')"
    call(db, "set_retention", log="1700 days")
    assert column(db, warnings) == []
    call(db, "set_retention", log="3000 days")
    (message,) = column(db, warnings)
    assert 60 <= int(re.search(r"on course for (\d+) GB within its retention of 3000 days", message)[1]) <= 80
