"""Periods tile time. Outages are made by moving everything that a job remembers into the past."""

import random
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from itertools import pairwise

import psycopg
import pytest

from tests.docs.pages import ROOT, sections
from tests.jobs import call, claim, column, disconnect, finish, make_due, results, schedule, value
from tests.support import wait_for

HOUR = timedelta(hours=1)


def utc(*fields):
    return datetime(*fields, tzinfo=timezone.utc)


def pass_time(db, hours):
    def back(*columns):
        return ", ".join(f"{column} = {column} - make_interval(hours => {hours})" for column in columns)

    def back_period(column):
        return f"""{column} = CASE WHEN ({column}).from_at IS NOT NULL THEN ROW(
            ({column}).from_at - make_interval(hours => {hours}),
            ({column}).to_at - make_interval(hours => {hours}), ({column}).is_fixed)::pgrelay._period END"""

    db.execute(f"""
        UPDATE pgrelay.queue
        SET {back_period("period")}, {back("run_at", "scheduled_for", "created_at", "resolved_at")};
        UPDATE pgrelay.log SET {back_period("period")}, {back("scheduled_for")};
        UPDATE pgrelay._past_job SET {back_period("span")}, {back("created_at", "ended_at")};
        UPDATE pgrelay._coverage SET {back("from_at", "to_at")}, key = key || '-{hours}'""")


def run_once(db, status="ok"):
    """The run's period as the run itself sees it, or None if nothing was due."""
    for run in claim(db):
        period = value(db, "SELECT pgrelay.period()")
        finish(db, run, status)
        return period
    return None


def drain(db):
    return list(iter(lambda: run_once(db), None))


def last_run_id(db):
    return value(db, "SELECT max(id) FROM pgrelay.log")


@pytest.fixture
def hour(db):
    """The top of this hour, once it is not about to change."""
    wait_for(lambda: value(db, "SELECT now() + '15 s' < date_trunc('hour', now(), 'UTC') + '1 hour'"))
    return value(db, "SELECT date_trunc('hour', now(), 'UTC')")


def missed(db):
    return column(db, "SELECT message FROM pgrelay.problems WHERE kind = 'missed'")


def bounds(period):
    return period.lower, period.upper


def test_one_run_covers_an_outage_and_a_failure(db, hour):
    schedule(db, spec="@hourly", timezone="UTC")
    assert value(db, "SELECT pgrelay.period()") is None
    pass_time(db, 3)
    assert bounds(run_once(db, "error")) == (hour - 3 * HOUR, hour)
    failed = last_run_id(db)
    pass_time(db, 6)
    assert [bounds(period) for period in drain(db)] == [(hour - 9 * HOUR, hour)]
    call(db, "retry", failed)
    assert run_once(db).isempty
    call(db, "run_job_now", "job")
    manual = run_once(db)
    assert manual.lower == hour < manual.upper


def test_catching_up_gives_each_occurrence_its_own_run_across_both_clock_changes(db):
    for name, start, count in (("spring", utc(2025, 3, 29, 22), 6), ("autumn", utc(2025, 10, 25, 22), 6)):
        job = schedule(db, name, spec="@hourly", timezone="Europe/Berlin", catch_up=True)
        db.execute("UPDATE pgrelay.queue SET run_at = %s WHERE id = %s", [start, job])
        periods = [bounds(run_once(db, "error" if n == 2 else "ok")) for n in range(count)]
        assert periods == [(start + (n - 1) * HOUR, start + n * HOUR) for n in range(count)]
        call(db, "pause_job", name)
        assert len(missed(db)) == 1
        call(db, "retry", value(db, "SELECT max(id) FROM pgrelay.log WHERE status = 'error'"))
        assert [bounds(period) for period in drain(db)] == [periods[2]]
        assert missed(db) == []


def test_an_interval_ends_at_its_launch_unless_it_catches_up(db):
    make_due(db, schedule(db, spec="90 minutes"), "5 hours")
    (period,) = drain(db)
    assert period.upper == value(db, "SELECT started_at FROM pgrelay.log") == period.lower + 1.5 * HOUR
    make_due(db, schedule(db, "each", "90 minutes", catch_up=True), "5 hours")
    periods = drain(db)
    assert [period.upper - period.lower for period in periods] == [1.5 * HOUR] * 4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("catch_up", [False, True])
def test_periods_tile_whatever_happens(db, connect, seed, catch_up):
    chance = random.Random(seed)

    def register():
        spec = chance.choice(["@hourly", "*/40 * * * *", "50 minutes", "15 * * * *"])
        jitter = chance.choice([None, "20 minutes"])
        schedule(
            db, spec=spec, timezone="UTC", catch_up=catch_up, jitter=jitter, max_retries=chance.randrange(2)
        )

    def crash():
        other = connect()
        claim(other)
        if chance.random() < 0.5:
            register()
        disconnect(db, other)

    def outage():
        pass_time(db, chance.randint(1, 4))

    actions = [
        register,
        crash,
        lambda: call(db, chance.choice(["pause_job", "resume_job", "resume_job"]), "job"),
    ]
    actions += [outage] * 3 + [lambda: run_once(db, chance.choice(["ok", "ok", "error"]))] * 8
    actions.append(lambda: call(db, "run_job_now", "job"))
    register()
    for _ in range(70):
        chance.choice(actions)()
    call(db, "resume_job", "job")
    pass_time(db, 2)
    drain(db)
    for run_id in column(
        db,
        """SELECT max(id) FROM pgrelay.log WHERE status IN ('ok', 'error')
           GROUP BY (period).to_at HAVING bool_and(status = 'error')""",
    ):
        with suppress(psycopg.errors.ObjectNotInPrerequisiteState):  # A manual run has covered its period.
            call(db, "retry", run_id)
    drain(db)

    done = db.execute("""
        SELECT (period).from_at, (period).to_at FROM pgrelay.log
        WHERE status = 'ok' AND (period).from_at < (period).to_at ORDER BY 1""").fetchall()
    assert len(done) > 2
    assert all(earlier.to_at == later.from_at for earlier, later in pairwise(done))
    assert done[0].from_at == value(db, "SELECT lower(covered) FROM pgrelay.coverage")
    assert value(
        db,
        "SELECT covered = tstzmultirange(tstzrange(%s, %s)) FROM pgrelay.coverage",
        done[0].from_at,
        done[-1].to_at,
    )
    assert value(db, "SELECT now()") - done[-1].to_at < 1.5 * HOUR


def test_a_backfill_gives_way_to_the_schedule_and_leaves_the_tiling_alone(db, hour):
    job = schedule(db, spec="@hourly", timezone="UTC", max_retries=1)
    start = utc(2025, 1, 1)
    assert call(db, "backfill", "job", start, start + 4 * HOUR)[0][0] == 4
    with pytest.raises(psycopg.errors.ObjectInUse):
        call(db, "backfill", "job", start, start + HOUR)
    assert bounds(run_once(db, "error")) == (start, start + HOUR)
    db.execute("UPDATE pgrelay.queue SET run_at = now() WHERE job_id = %s", [job])
    (retry,) = claim(db)
    make_due(db, job)
    finish(db, retry)
    assert run_once(db).lower >= hour - HOUR
    call(db, "alter_job", "job", '{"spec": "@yearly"}')
    assert bounds(run_once(db)) == (start + HOUR, start + 2 * HOUR)
    (running,) = claim(db)
    assert call(db, "cancel_backfill", "job")[0][0]
    finish(db, running)
    assert claim(db) == []
    assert not call(db, "cancel_backfill", "job")[0][0]
    assert value(db, "SELECT (period).to_at FROM pgrelay.queue WHERE id = %s", job) >= hour


def test_retrying_what_was_withdrawn_runs_no_other_period(db, hour):
    job = schedule(db, spec="@hourly", timezone="UTC", catch_up=True, max_retries=1)
    pass_time(db, 2)
    failed = run_once(db, "error")
    assert drain(db)
    call(db, "cancel", value(db, "SELECT id FROM pgrelay.queue WHERE job_id = %s", job))
    call(db, "retry", last_run_id(db))
    assert (drain(db), missed(db)) == ([failed], [])

    call(db, "backfill", "job", hour - 9 * HOUR, hour)
    call(db, "cancel_backfill", "job")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="end of a backfill"):
        call(db, "retry", last_run_id(db))


def test_a_long_period_is_missed_until_all_of_it_is_made_up(db, hour):
    schedule(db, spec="@hourly", timezone="UTC", catch_up=True)
    pass_time(db, 4)
    start = run_once(db).upper
    call(db, "alter_job", "job", '{"spec": "0 * * * *"}')
    pass_time(db, 1)
    assert bounds(run_once(db, "error")) == (start - HOUR, hour)
    for since, until, still_missed in (hour - HOUR, hour, 1), (start - HOUR, hour - HOUR, 0):
        call(db, "backfill", "job", since, until)
        drain(db)
        assert len(missed(db)) == still_missed


def test_a_claimer_with_several_runs_names_the_one_it_means(db, hour):
    for name, hours in ("a", 1), ("b", 2):
        schedule(db, name, spec="@hourly", timezone="UTC")
        call(db, "backfill", name, hour - hours * HOUR, hour)
    starts = {}
    for run in db.execute("SELECT * FROM pgrelay.claim(2)").fetchall():
        db.execute("SELECT set_config('pgrelay.run_id', %s, false)", [str(run.run_id)])
        starts[run.job_name] = value(db, "SELECT lower(pgrelay.period())")
    assert starts == {"a": hour - HOUR, "b": hour - 2 * HOUR}


def test_a_backfill_counts_months_from_its_start(db):
    schedule(db, spec="1 month", timezone="UTC")
    call(db, "backfill", "job", utc(2025, 1, 31), utc(2025, 4, 30))
    assert [period.upper for period in drain(db)] == [utc(2025, 2, 28), utc(2025, 3, 31), utc(2025, 4, 30)]


@pytest.mark.parametrize(
    ("spec", "start", "end", "complaint"),
    [
        ("manual", "2025-01-01", "2025-01-02", "does not recur"),
        ("@hourly", "2025-01-02", "2025-01-01", "cannot backfill from"),
        ("@hourly", None, "2025-01-01", "cannot backfill from NULL"),
        ("@hourly", "2025-01-01", "2999-01-01", "still to come"),
        ("* * * * * *", "2000-01-01", "2025-01-01", "limit of 100,000"),
    ],
)
def test_a_bad_backfill_is_refused(db, spec, start, end, complaint):
    schedule(db, spec=spec)
    with pytest.raises(psycopg.errors.InvalidParameterValue, match=complaint):
        call(db, "backfill", "job", start, end)


def test_catching_up_excludes_a_limit_on_lateness(db):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="cannot be combined"):
        schedule(db, catch_up=True, max_lateness="1 hour")


def test_the_manuals_roll_up_counts_every_row_once(db, processor, hour):
    """Through a six-hour outage and a failure, and in backfills of both clock changes and of last week."""
    (section,) = sections((ROOT / "docs/periods.md").read_text(encoding="utf-8"))
    db.execute(section.blocks[0].sql)
    call(db, "alter_job", "roll-up", '{"jitter": null}')
    job = value(db, "SELECT job_id FROM pgrelay.jobs")
    windows = [(utc(2025, 3, 29, 22), 6), (utc(2025, 10, 25, 22), 6), (hour - 200 * HOUR, 168)]
    for start, hours in [*windows, (hour - 7 * HOUR, 7)]:
        every = "INSERT INTO clicks SELECT generate_series(%s, %s - interval '1 s', '10 minutes')"
        db.execute(every, [start, start + hours * HOUR])
    pass_time(db, 1)
    run_once(db, "error")
    pass_time(db, 6)
    processor()
    count = len(results(db, job, 2))
    for start, hours in windows:
        assert call(db, "backfill", "roll-up", start, start + hours * HOUR)[0][0] == hours
        count = len(results(db, job, count + hours))
    assert column(db, "SELECT clicks FROM clicks_by_hour") == [6] * (6 + 6 + 168 + 7)


def test_a_period_reaches_a_channels_action_and_another_database(db, processor):
    call(db, "register_channel", "chan", "sql", "DO $$ BEGIN RAISE '%', pgrelay.period() IS NULL; END $$")
    on_channel = schedule(db, "chan", "1 day", None, channel="chan")
    elsewhere = schedule(
        db,
        spec="24 hours",
        database="postgres",
        payload="""DO $$ BEGIN RAISE '%', current_setting('pgrelay.period_to')::timestamptz
                                        - current_setting('pgrelay.period_from')::timestamptz; END $$""",
    )
    db.execute("UPDATE pgrelay.queue SET run_at = now()")
    processor()
    assert [results(db, job)[0].message for job in (on_channel, elsewhere)] == ["f", "1 day"]
