from datetime import datetime, timedelta

from pg_relay.cli.timeline import _labels


def minutes_of(answer):
    return {job["name"]: list(map(datetime.fromisoformat, job["minutes"])) for job in answer["jobs"]}


def test_launches_are_those_that_preview_gives(ask, db, schedule):
    specs = [
        "*/20 * * * * *",
        "7 seconds",
        "90 seconds",
        "5,35 8-18/2 * * *",
        "every day at 04:30",
        "7 hours",
    ]
    for spec in specs:
        schedule(spec, spec)
    db.execute("UPDATE pgrelay.queue SET run_at = pgrelay._next_run(spec, now() + interval '10 minutes')")
    db.execute("UPDATE pgrelay.queue SET expire_at = date_trunc('minute', now()) + interval '1 day'")
    expected = db.execute("""
        SELECT name, array_agg(DISTINCT date_trunc('minute', at) ORDER BY date_trunc('minute', at))
        FROM pgrelay.list_scheduled_jobs(),
             LATERAL (SELECT next_run_at UNION SELECT pgrelay.preview(spec, 13000, next_run_at)) AS l (at)
        WHERE at < expire_at GROUP BY name""").fetchall()
    assert len(expected) >= 5
    assert minutes_of(ask("timeline")) == dict(expected)


def test_only_what_will_launch_is_drawn(ask, db, schedule):
    for name in ("paused", "overdue"):
        schedule(name, "1 year")
    db.execute("""
        SELECT pgrelay.register_channel('held', 'sql', 'SELECT 1'), pgrelay.pause_channel('held');
        SELECT pgrelay.schedule_job('held', '@hourly', p_channel := 'held'), pgrelay.pause_job('paused');
        UPDATE pgrelay.queue SET run_at = now() - interval '3 days';
        SELECT pgrelay.schedule_once('once', now() + interval '3 days', 'SELECT 1')""")
    assert {name: len(at) for name, at in minutes_of(ask("timeline")).items()} == {"overdue": 1}
    assert {name: len(at) for name, at in minutes_of(ask("timeline", "--week")).items()} == {
        "overdue": 1,
        "once": 1,
    }


def test_a_job_without_a_zone_follows_the_processor(ask, schedule, present):
    schedule("nightly", "0 2 * * *")
    present("Asia/Tokyo")
    launches = minutes_of(ask("timeline", "--week", "--timezone", "America/Lima"))["nightly"]
    assert {at.hour for at in launches[1:]} == {17}


def test_a_pile_up_shows_in_the_picture_and_by_name(cli, db, schedule):
    (hour,) = db.execute("SELECT extract(hour FROM now() + interval '12 hours')::integer").fetchone()
    for name, spec in [("a", f"0 {hour} * * *"), ("b", f"0 {hour} * * *"), ("c", "0 * * * *")]:
        schedule(name, spec)
    schedule("near", f"1 {hour} * * *")
    output = cli("timeline").stdout
    rows = {line.split()[0]: line for line in output.splitlines() if line}
    column = rows["a"].rindex("o")
    assert [rows[name][column] for name in ("b", "c", "near", "at")] == ["o", "o", "o", "3"]
    assert rows["at"].count("3") == 1
    assert f"{hour:02}:00  3 jobs: a, b, c\n" in output

    for number in range(9):
        schedule(f"more{number}", f"0 {hour} * * *")
    rows = {line.split()[0]: line for line in cli("timeline").stdout.splitlines() if line}
    bars = rows["at"].removeprefix("at once")
    assert (rows["at"].index("#"), set(bars)) == (rows["a"].rindex("o"), set(" _#"))


def test_the_axis_follows_a_clock_change():
    hours = [22, 23, 24, 25, 27, 28, 29, 30]
    edges = [datetime(2031, 3, 29) + timedelta(hours=hour) for hour in hours]
    assert dict(_labels(edges, 60)) == {1: "Sun", 6: "06:00"}
