"""The commands that act, and those that show one job or the events."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from pg_relay.cli import main
from tests.jobs import Gate, call, column, listed, notify, value
from tests.support import wait_for

FLAKY = "SELECT 1 / (nextval('tries') - 1)"


def test_trigger_waits_for_its_own_run_and_exits_with_the_result(cli, db, schedule, processor):
    db.execute("CREATE SEQUENCE tries; GRANT ALL ON tries TO pgrelay")
    db.execute("SELECT pgrelay.register_channel('flaky', 'sql', %s, 1, '10 ms')", [FLAKY])
    schedule("good", sql="DO $$ BEGIN RAISE NOTICE 'hello'; END $$")
    schedule("bad", sql="SELECT 1 / 0")
    schedule("quiet", log="errors")
    schedule("quiet-bad", sql="SELECT 1 / 0", log="errors")
    schedule("second-time", sql="x", channel="flaky")
    schedule("quiet-second-time", sql="x", channel="flaky", log="errors")
    schedule("busy", "50 ms", "SELECT 1 / (current_setting('pgrelay.scheduled_for') = '')::int")
    processor()
    for name, code, shown in [
        ("good", 0, "hello"),
        ("bad", 1, "division by zero"),
        ("quiet", 0, "quiet: ok"),
        ("quiet-bad", 1, "division by zero"),
        ("second-time", 0, "attempt 2"),
        ("quiet-second-time", 0, "attempt 2"),
    ]:
        db.execute("ALTER SEQUENCE tries RESTART")
        result = cli("trigger", name, "--wait")
        assert (result.exit_code, shown in result.stdout) == (code, True), result.output
    runs = cli("trigger", "busy", "--wait").stdout.splitlines()[1:]
    assert len(runs) == 1 and "manual" in runs[0]


def test_a_waiting_trigger_says_why_and_fails_if_the_job_is_withdrawn(dsn, db, schedule):
    schedule("job", log="errors")
    command = [sys.executable, "-m", "pg_relay", "trigger", "job", "--wait", "--dsn", dsn]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as waiting:
        said = waiting.stderr.readline()
        call(db, "unschedule_job", "job")
        assert (waiting.stdout.read(), waiting.wait()) == ("job: cancelled\n", 1)
    assert "No Processor is connected" in said


def test_show_names_what_blocks_a_run_and_stop_ends_it(cli, db, dsn, connect, schedule, processor):
    schedule("stuck", sql=Gate.WAIT)
    assert cli("stop", "stuck").stdout == 'Job "stuck" was not running.\n'
    gate = Gate(db)
    processor()
    command = [sys.executable, "-m", "pg_relay", "trigger", "stuck", "--wait", "--dsn", dsn]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(subprocess.run, command, capture_output=True, text=True, timeout=60)
        gate.reached()
        wait_for(lambda: f"blocked by pid {db.info.backend_pid}" in cli("show", "stuck").stdout)
        assert cli("stop", "stuck").stdout == 'Stopped the run of "stuck".\n'
    assert (waiting.result().returncode, "stopped by" in waiting.result().stdout) == (1, True)


def test_show_gives_options_times_durations_and_why_it_is_late(cli, ask, db, schedule, finish_run):
    schedule("nightly", "0 3 * * *", "SELECT 1,\n  2", timezone="Asia/Tokyo", jitter="1 hour", max_retries=2)
    finish_run("nightly")
    times = ask("show", "nightly", "--timezone", "Asia/Tokyo")["next_runs"]
    assert len({at[:10] for at in times}) == 3 and len({at[10:] for at in times}) == 1
    db.execute("UPDATE pgrelay.queue SET run_at = now() - interval '1 hour'")
    shown = cli("show", "nightly").stdout
    for expected in ("At 03:00 every day", "max_retries = 2", "SELECT 1,", "1 good run", "No Processor"):
        assert expected in shown


def test_pause_resume_and_retry(cli, db, schedule, finish_run):
    schedule("job")
    call(db, "register_channel", "mail", "sql", "SELECT 1")
    for command, paused in ("pause", True), ("resume", False):
        assert cli(command, "job").exit_code == cli(command, "--channel", "mail").exit_code == 0
        assert (
            listed(db).paused
            is value(db, "SELECT paused FROM pgrelay.channels WHERE name = 'mail'")
            is paused
        )
        assert cli(command).exit_code == cli(command, "job", "--channel", "mail").exit_code == 2
    assert "did not fail" in cli("retry", str(finish_run("job"))).output
    assert cli("retry", str(finish_run("job", "error"))).exit_code == 0
    assert column(db, "SELECT attempt FROM pgrelay.queue WHERE job_id IS NOT NULL") == [2]
    assert cli("retry", "9" * 30).exit_code == 2


def test_a_backfill_takes_edges_in_the_jobs_zone_and_shows_its_progress_and_gaps(cli, ask, db, schedule):
    def backfill(*flags):
        return cli("backfill", "daily", *flags)

    def run(status):
        db.execute("SELECT pgrelay.finish(run_id, %s) FROM pgrelay.claim()", [status])

    schedule("daily", "0 2 1,2,3,4 3 *", "SELECT pgrelay.period()", timezone="Asia/Tokyo")
    db.execute("UPDATE pgrelay.queue SET run_at = run_at + '1 year'")
    march = ("--from", "2020-03-01", "--to", "2020-03-03")
    said = '3 runs of "daily", for 2020-03-01T00:00:00+09:00 to 2020-03-03T00:00:00+09:00.\n'
    assert backfill(*march, "--dry-run").stdout == f"Would queue {said}"
    assert backfill(*march).stdout == f"Queued {said}"
    run("ok")
    run("error")
    in_utc = "2020-02-29T17:00:00+00:00 to 2020-03-01T17:00:00+00:00"
    shown, listed = " ".join(cli("show", "daily").stdout.split()), cli("runs", "daily")
    assert f"Gaps {in_utc} Backfill 54% of 2020-02-29T15:00:00+00:00 to" in shown
    assert f"period: {in_utc}" in listed.stdout and f"Gaps: {in_utc}\nBackfill: 54%" in listed.stderr
    assert ask("show", "daily")["coverage"]["gap_count"] == 1
    assert ask("runs", "daily")[-1]["period_to"] == "2020-03-01T17:00:00+00:00"

    assert "Ended" in backfill("--cancel").stdout
    assert "has no backfill" in backfill("--cancel").stdout
    assert "leaves out 2h00m" in backfill(*march, "--dry-run").stdout
    covered = ("--from", "2020-03-01", "--to", "2020-03-01 02:00")
    assert "--again" in backfill(*covered).stderr
    assert "Queued 1 run " in backfill(*covered, "--again").stdout
    assert (backfill().exit_code, backfill("--cancel", "--dry-run").exit_code) == (2, 2)


def test_events_are_listed_and_retried(cli, ask, db):
    call(db, "register_channel", "mail", "sql", "SELECT 1")
    for payload in ("old", "new"):
        notify(db, "mail", payload)
        db.execute("SELECT pgrelay.finish(run_id, 'error', 'no luck') FROM pgrelay.claim()")
    notify(db, "mail", "later", run_at="2999-01-01")
    db.execute("UPDATE pgrelay.queue SET resolved_at = now() - interval '2 days' WHERE payload = 'old'")
    assert [event["payload"] for event in ask("events")] == ["old", "new", "later"]
    assert cli("events", "mail", "--failed").stdout.count("no luck") == 2
    assert "1 failed event of" in cli("retry", "--channel", "mail", "--since", "1d").stdout
    assert [event["payload"] for event in ask("events", "--failed")] == ["old"]


def test_runs_are_filtered_by_result_and_time(cli, ask, db, schedule, finish_run):
    schedule("a")
    schedule("b")
    old, good, bad, other = (
        finish_run(*each) for each in [("a", "error"), ("a",), ("a", "error"), ("b", "error")]
    )
    db.execute(
        "UPDATE pgrelay.log SET started_at = started_at - interval '2 days' WHERE id IN (%s, %s)", [old, good]
    )
    db.execute("UPDATE pgrelay.log SET finished_at = started_at WHERE id = %s", [old])

    def ids(*arguments):
        return [run["run_id"] for run in ask("runs", *arguments)]

    assert ids("--failed") == [old, bad, other]
    assert ids("a", "--failed", "-n", "1") == [bad]
    assert ids("a", "--since", "12h") == [good, bad]
    for since in ("12h", " 12 Hours ago", "-1d", "1h30m", "1 day, 2 hours", "yesterday"):
        assert ids("--failed", "--since", since) == [bad, other]
    assert ids("--failed", "--since", "2001-02-03 04:05") == [old, bad, other]
    for since in ("12", "09:00", "12 parsecs", "2027-02-30", ""):
        assert "neither an age nor a time" in cli("runs", "--since", since).output


@pytest.mark.parametrize("member_of", ["pgrelay_admin", "pgrelay_monitor"])
def test_an_unknown_name_gets_the_nearest_match(cli, db, schedule, role, member_of):
    schedule("nightly-vacuum")
    schedule("hourly-rollup")
    call(db, "register_channel", "send_receipt", "sql", "SELECT 1")
    user = role(member_of)
    acting = [["trigger"], ["trigger", "--wait"], ["pause"], ["resume"], ["stop"]]
    for command in [["show"], ["runs"], ["runs", "--failed"], *acting * (member_of == "pgrelay_admin")]:
        result = cli(*command, "Nightly_vacum", user=user)
        assert (result.exit_code, 'Did you mean "nightly-vacuum"?' in result.output) == (2, True), command
    assert 'Did you mean "send_receipt"?' in cli("events", "send-reciept", user=user).output
    assert "Did you mean" not in cli("show", "zzz", user=user).output
    assert "Did you mean 'trigger'?" in cli("triger").output


def test_a_role_is_shown_and_may_do_only_what_sql_allows_it(cli, ask, schedule, finish_run, role):
    schedule("secret-job", sql="SELECT 'hush'")
    finish_run("secret-job", "error", "hush")
    monitor, user = role("pgrelay_monitor"), role("pgrelay_user")
    assert "hush" not in cli("show", "secret-job", "--json", user=monitor).output
    assert "GRANT pgrelay_admin" in cli("pause", "secret-job", user=monitor).output
    assert "secret-job" not in cli("show", "secret-jib", user=user).output
    assert ask("runs", "--failed", user=user) == []


def test_the_shell_completes_commands_and_names(dsn, schedule):
    for name in ("nightly-vacuum", "night; ls", "midnight"):
        schedule(name)

    def offered(line):
        variables = {"_PG_RELAY_COMPLETE": "bash_complete", "COMP_WORDS": line, "PG_RELAY_DSN": dsn}
        variables["COMP_CWORD"] = str(line.count(" "))
        return CliRunner().invoke(main, prog_name="pg_relay", env=variables).stdout.split()

    assert offered("pg_relay tri") == ["plain,trigger"]
    assert offered("pg_relay trigger nig") == ["plain,nightly-vacuum"]
