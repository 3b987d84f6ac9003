"""What follows from the declaration of options: alter_job(), and the views `jobs` and `channels`."""

from datetime import timedelta

import psycopg
import pytest

from tests.jobs import (
    YEARLY,
    call,
    claim,
    column,
    due_job,
    finish,
    listed,
    notices_of,
    notify,
    queue_row,
    schedule,
    value,
)

EVERY_OPTION = {
    "expire_at": "2999-01-01 00:00+00",
    "detached": True,
    "timeout": "1 day -1 second",
    "timezone": "Asia/Tokyo",
    "start_at": "2900-01-01 00:00:00.000001+00",
    "max_lateness": "1 month",
    "max_retries": 3,
    "concurrency_key": "key",
    "settings": '{"work_mem": "8MB"}',
    "database": "postgres",
    "login": True,
    "on_failure": "chan",
    "log": "errors",
    "atomic": True,
}


@pytest.fixture
def db(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1")
    return db


def job(db, name="job"):
    return db.execute("SELECT * FROM pgrelay.jobs WHERE name = %s", [name]).fetchone()


def channel(db, name="chan"):
    return db.execute("SELECT * FROM pgrelay.channels WHERE name = %s", [name]).fetchone()


def alter(db, changes, name="job"):
    return call(db, "alter_job", name, changes)[0]


@pytest.mark.parametrize(
    ("function", "subjects", "view"),
    [
        ("schedule_job", ["job", "recurring"], "jobs"),
        ("schedule_once", ["job", "once"], "jobs"),
        ("register_channel", ["channel"], "channels"),
    ],
)
def test_arguments_and_columns_match_the_declaration(db, function, subjects, view):
    declared = dict(db.execute("SELECT name, type FROM pgrelay._option WHERE subject = ANY (%s)", [subjects]))
    arguments = db.execute(
        """SELECT substr(a.name, 3), a.type::regtype::text
           FROM pg_proc, unnest(proargnames, proargtypes::oid[]) AS a (name, type)
           WHERE oid = %s::regproc AND a.name <> 'p_name'""",
        [f"pgrelay.{function}"],
    )
    assert dict(arguments) == declared
    columns = {each.name for each in db.execute(f"SELECT * FROM pgrelay.{view}").description}
    assert declared.keys() - columns <= {"at"}


@pytest.mark.parametrize("style", ["postgres", "sql_standard"])
def test_alter_job_changes_what_it_names_and_keeps_the_rest(db, style):
    db.execute(f"SET IntervalStyle = {style}; SET DateStyle = 'ISO, DMY'")
    job_id = schedule(db, **EVERY_OPTION)
    row = "SELECT to_jsonb(q) FROM pgrelay.queue AS q"
    before = value(db, row)
    assert alter(db, "{}").job_id == job_id
    assert value(db, row) == before

    alter(db, '{" P_Max_Retries": "5", "concurrency_key": null, "log": null, "atomic": null}')
    changed = {"max_retries": 5, "concurrency_key": None, "key_hash": None, "track": "detached"}
    assert value(db, row) == before | changed | {"log_mode": "all", "options": None}
    db.execute("RESET IntervalStyle")
    assert job(db).timeout == timedelta(days=1, seconds=-1)


def test_alter_job_gives_a_new_schedule_and_leaves_a_pause(db):
    schedule(db)
    call(db, "pause_job", "job")
    state = alter(db, '{"spec": "0 4 * * *", "timezone": "utc", "start_at": "2900-01-01 00:00+00"}')
    assert (state.state, state.next_run_at) == (
        "paused",
        value(db, "SELECT timestamptz '2900-01-01 04:00+00'"),
    )

    call(db, "schedule_once", "once", "2900-01-01 00:00+00", "SELECT 1")
    assert alter(db, '{"at": "2901-06-01"}', "once").next_run_at.year == 2901
    assert alter(db, '{"channel": "chan"}', "once").next_run_at.year == 2901


def test_bad_changes_are_refused_and_change_nothing(db):
    schedule(db, atomic=True)
    call(db, "schedule_once", "once", "2900-01-01", "SELECT 1")
    before = job(db), job(db, "once")
    for name, changes, sqlstate, words in [
        ("Job", "{}", "42704", 'no job "Job"'),
        ("job", None, "22023", "NULL, not an object"),
        ("job", "[]", "22023", "array, not an object"),
        ("job", '{"name": "x"}', "22023", 'no option "name"'),
        ("job", '{"log": "all", "LOG": "errors"}', "22023", "twice"),
        ("job", '{"spec": null}', "22023", "spec is NULL"),
        ("job", '{"spec": "0 25 * * *"}', "22023", "hour 25"),
        ("job", '{"payload": null}', "22023", "nothing to run"),
        ("job", '{"timeout": "soon"}', "22023", '"timeout" cannot be "soon"'),
        ("job", '{"timeout": "-1 s"}', "22023", "p_timeout"),
        ("job", '{"timeout": "13 h"}', "22023", "12 hours"),
        ("job", '{"max_retries": 1e10}', "22023", "max_retries"),
        ("job", '{"detached": {}}', "22023", "detached"),
        ("job", '{"on_failure": "nowhere"}', "42704", "nowhere"),
        ("job", '{"payload": "SELECT 1; commit"}', "22023", "its own COMMIT"),
        ("job", '{"channel": "chan"}', "22023", "p_atomic does not apply"),
        ("once", '{"spec": "@daily"}', "22023", 'no option "spec"'),
        ("once", '{"at": null}', "22023", "p_at is NULL"),
    ]:
        with pytest.raises(psycopg.Error, match=words) as refusal:
            alter(db, changes, name)
        assert refusal.value.sqlstate == sqlstate, changes
    assert (job(db), job(db, "once")) == before


def test_a_jobs_other_runs_follow_its_options(db):
    job_id = schedule(db, atomic=True)
    call(db, "run_job_now", "job")
    options = "SELECT options FROM pgrelay.queue WHERE %s IN (id, job_id)"
    assert column(db, options, job_id) == [{"atomic": True}] * 2
    schedule(db)
    assert column(db, options, job_id) == [None] * 2


def test_the_view_has_the_lists_columns_and_says_what_is_exactly_once(db):
    call(db, "register_channel", "mail", "notify", '{"to": "a@example.com"}')
    for options, exactly_once in [
        ({"payload": "SELECT ';' -- ; COMMIT"}, True),
        ({"payload": "SELECT 1; SELECT 2"}, False),
        ({"payload": "SELECT 1; DO $$ BEGIN END $$", "atomic": True}, True),
        ({"payload": "VACUUM"}, False),
        ({"payload": "VACUUM", "channel": "chan"}, True),
        ({"channel": "mail"}, False),
    ]:
        schedule(db, **options)
        assert (job(db).exactly_once, job(db).atomic) == (exactly_once, "atomic" in options), options
        assert job(db)[: len(listed(db))] == listed(db)


def test_next_retry_at_is_the_waiting_retry_of_either_kind_of_job(db):
    due_job(db, max_retries=1)
    call(db, "schedule_once", "once", "2000-01-01", "SELECT 1", max_retries=1)
    assert column(db, "SELECT next_retry_at FROM pgrelay.jobs") == [None, None]
    for run in claim(db):
        finish(db, run, "error")
    retries = column(db, "SELECT run_at FROM pgrelay.queue WHERE attempt = 2 ORDER BY 1")
    assert len(retries) == 2
    assert column(db, "SELECT next_retry_at FROM pgrelay.jobs ORDER BY 1") == retries


def test_a_manual_job_runs_only_when_asked_to(db):
    notices = notices_of(db)
    job_id = schedule(db, spec=" Manual ", expire_at="2999-01-01")
    assert (job(db).state, job(db).next_run_at, notices) == ("scheduled", None, [])
    assert claim(db) == []
    assert call(db, "health")[0].overdue_jobs == 0

    call(db, "run_job_now", "job")
    [run] = claim(db)
    finish(db, run)
    assert (run.queue_id, job(db).last_status, job(db).next_run_at, claim(db)) == (job_id, "ok", None, [])
    assert alter(db, f'{{"spec": "{YEARLY}"}}').next_run_at == queue_row(db, job_id).run_at
    assert alter(db, '{"spec": "manual"}').next_run_at is None


def test_p_batch_decides_and_otherwise_only_code_does(db):
    for action, options, batched in [
        ("SELECT 'notify x' -- pg_notify(", {}, True),
        ("SELECT pg_notify('x', $1)", {}, False),
        ("SELECT pg_notify('x', $1)", {"batch": True}, True),
        ("SELECT 1", {"batch": False}, False),
        ("SELECT 1", {"max_concurrency": 2, "rate_limit": 5}, True),
    ]:
        call(db, "register_channel", "chan", "sql", action, **options)
        assert (channel(db).batch, channel(db).batched) == (options.get("batch"), batched), action
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="cannot share a transaction"):
        call(db, "register_channel", "chan", "notify", '{"to": "a@example.com"}', batch=True)


def test_channels_counts_due_running_and_failed_rows(db):
    call(db, "register_channel", "chan", "sql", "SELECT 1", senders="{}")
    for _ in range(6):
        notify(db, "chan")
    notify(db, "chan", run_at="2900-01-01")
    finish(db, claim(db, 3)[0], "error")
    assert (channel(db).due, channel(db).running, channel(db).failed, channel(db).senders) == (3, 2, 1, [])
    shown = call(db, "list_channels")[0]
    assert channel(db)[: len(shown)] == shown
