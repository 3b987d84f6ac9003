"""The commands and the dashboard tell of windows, freezes and pauses."""

from datetime import datetime, timedelta

from tests.holds.support import HOUR, clock
from tests.jobs import call, claim, make_due, notices_of, value
from tests.web.site import serving


def drawn(ask):
    jobs = ask("timeline")["jobs"]
    return {job["name"]: list(map(datetime.fromisoformat, job["minutes"])) for job in jobs}


def test_timelines_and_next_runs_show_when_jobs_will_really_start(cli, ask, db, dsn, schedule):
    top = clock(db).replace(minute=0, second=0) + 2 * HOUR
    times = {"timezone": "UTC", "start_at": top, "expire_at": top + 8 * HOUR}
    schedule("windowed", "@hourly", window=f"{top + HOUR:%H}:30-{top + 3 * HOUR:%H}:30", **times)
    schedule("frozen", "@hourly", delay="10 minutes", **times)
    call(db, "add_freeze", "release", f"[{top + HOUR},{top + 6.5 * HOUR})", "fro*")
    expected = {
        "windowed": [top + 1.5 * HOUR, top + 2 * HOUR, top + 3 * HOUR],
        "frozen": [top + timedelta(minutes=10), top + timedelta(hours=7, minutes=10)],
    }
    assert drawn(ask) == expected
    for name, starts in expected.items():
        assert list(map(datetime.fromisoformat, ask("show", name)["next_runs"])) == starts
    listed = cli("jobs")
    assert (top + 1.5 * HOUR).isoformat() in listed.stdout and ", within " in listed.stdout
    assert 'Freeze "release" will hold the jobs that match "fro*" from' in listed.stderr

    call(db, "pause_all", until=top + 2.5 * HOUR)
    assert drawn(ask) == {"windowed": [top + 2.5 * HOUR, top + 3 * HOUR], "frozen": expected["frozen"][1:]}
    call(db, "pause_all")
    assert drawn(ask) == {}
    assert "Everything is paused." in cli("timeline", columns=100).stdout
    assert cli("trigger", "windowed").stdout.endswith("It has to wait. Everything is paused.\n")
    with serving(dsn) as site:
        page = site.get("/timeline").text
        assert "Everything is paused." in page and 'id="job-' not in page
        call(db, "resume_all")
        assert site.get("/timeline").text.count('id="job-') == 2


def test_a_window_that_a_processor_would_read_in_another_zone_is_warned_of(db, schedule, present):
    present("Pacific/Chatham")
    said = notices_of(db)
    schedule("plain", "5 minutes")
    assert said == []
    schedule("windowed", "5 minutes", window="01:00-05:00")
    assert 'a Processor evaluates jobs in "Pacific/Chatham"' in said[0][1]


def test_trigger_names_the_jobs_that_the_run_requires(cli, schedule):
    schedule("load")
    schedule("close", requires="{load}")
    assert 'It starts once "load" has covered its period.' in cli("trigger", "close").stdout


def test_settle_is_listed_only_when_it_is_off(cli, schedule):
    schedule("usual")
    schedule("hasty", settle=False)
    assert "settle" not in cli("show", "usual").stdout
    assert "settle = false" in cli("show", "hasty").stdout


def test_a_held_run_is_explained_to_its_owner_and_to_nobody_else(cli, ask, db, dsn, role, connect):
    owner, other = role("pgrelay_user"), role("pgrelay_user")
    job = value(
        connect(owner), "SELECT pgrelay.schedule_job('mine', '1 day', 'SELECT 1', p_window := 'mon-sun')"
    )
    assert "does not wait for the window" in cli("trigger", "mine", user=owner).stdout
    make_due(db, job)
    call(db, "add_freeze", "<audit>", "(,)")
    assert claim(db) == []

    why = 'waits: freeze "<audit>" holds it.'
    assert cli("show", "mine", user=owner).stdout.count(why) == 2
    assert cli("runs", user=owner).stderr.count(why) == 2
    assert "frozen" in cli("jobs", user=owner).stdout
    assert 'Freeze "<audit>" holds it until it is dropped.' in cli("trigger", "mine", user=owner).stdout
    assert cli("runs", user=other).stderr == ""
    assert value(connect(other), "SELECT count(*) FROM pgrelay._plans('{mine}')") == 0
    with serving(dsn) as site:
        assert "&lt;audit&gt;&#34; holds it." in site.get("/job?name=mine").text
        assert 'class="badge frozen"' in site.get("/jobs").text
