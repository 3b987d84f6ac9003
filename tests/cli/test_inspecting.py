"""status, jobs, runs and preview."""

import json
import re
import signal
import subprocess
import sys

import pytest
from psycopg.conninfo import make_conninfo
from rich.cells import cell_len

from pg_relay.client.wording import duration
from tests.support import heed_sigint, wait_for


def test_status_exits_with_1_until_all_is_well(cli, ask, db, schedule, finish_run, present):
    schedule("close")
    nobody = cli("status")
    assert (nobody.exit_code, "none, so nothing runs" in nobody.stdout) == (1, True)

    present()
    well = cli("status")
    assert (well.exit_code, well.stdout.split(":")[0]) == (0, "Healthy")
    assert "app1, pid 4242" in well.stdout

    finish_run("close", "error", "the ledger is locked")
    failing = cli("status")
    assert (failing.exit_code, "close: the ledger is locked" in failing.stdout) == (1, True)

    finish_run("close")
    db.execute("UPDATE pgrelay.queue SET run_at = now() - interval '2 hours' WHERE job_name = 'close'")
    report = ask("status")
    assert (report["healthy"], report["failing"], report["jobs"]) == (False, [], {"scheduled": 1})
    assert [job["name"] for job in report["overdue"]] == ["close"]
    assert report["oldest_due_seconds"] >= 7200


def test_a_monitor_can_use_every_command_and_sees_no_payload_or_message(
    cli, role, schedule, finish_run, present
):
    schedule("close", "0 * * * *", "SELECT 'secret'")
    finish_run("close", "error", "secret", "22012", "secret")
    present()
    monitor, admin = role("pgrelay_monitor"), role("pgrelay_admin")
    for command in ("status", "jobs", "runs", "timeline", "doctor"):
        for flags in ([], ["--json"]):
            result = cli(command, *flags, user=monitor)
            assert "close" in result.stdout and "secret" not in result.output, result.output
            assert "permission denied" not in result.output
    assert "app1" in cli("status", user=monitor).stdout
    for user in (admin, "pgrelay"):
        assert "secret" in cli("runs", user=user).stdout
        assert "secret" in cli("status", user=user).stdout


def test_a_user_sees_its_own_jobs_and_is_told_which_role_it_lacks(cli, ask, connect, role, schedule):
    user = role("pgrelay_user")
    schedule("theirs", "@hourly")
    connect(user=user).execute("SELECT pgrelay.schedule_job('mine', '@hourly', 'SELECT 1')")
    assert [job["name"] for job in ask("jobs", user=user)] == ["mine"]
    assert [job["name"] for job in ask("timeline", user=user)["jobs"]] == ["mine"]
    refused = cli("status", user=user)
    assert (refused.exit_code, f'GRANT pgrelay_monitor TO "{user}"' in refused.output) == (2, True)


def test_failures_exit_with_2_and_never_show_a_password(cli, dsn, empty_dsn):
    for target, complaint in [
        ("host=x password=hunter2 oops", "malformed"),
        (make_conninfo(dsn, dbname="missing", password="hunter2"), 'database "missing" does not exist'),
        ("postgresql:/me:hunter2@db", "malformed"),
        (empty_dsn, "Run pg_relay install"),
    ]:
        result = cli("status", dsn=target)
        assert (result.exit_code, complaint in result.output, "hunter2" in result.output) == (2, True, False)


@pytest.mark.parametrize(
    "command", ["status", "install", "uninstall", "run", "import-cron", "cluster init a"]
)
def test_every_command_refuses_a_malformed_dsn_without_repeating_it(cli, dsn, command):
    for ending in (" password=top secret", " password=secret\udcff", " connect_timeout=secret"):
        result = cli(*command.split(), dsn=dsn + ending)
        assert (result.exit_code > 0, "the DSN is malformed" in result.output) == (True, True)
        assert "secret" not in result.output


def test_times_at_the_edge_of_the_calendar_and_the_clock_do_not_break_a_listing(cli, db):
    db.execute("SELECT pgrelay.schedule_once('never', '9999-12-31 23:00+00', 'SELECT 1')")
    assert "9999-12-31T23:00:00+00:00" in cli("jobs", "--timezone", "Asia/Tokyo").stdout
    assert "a day or more from UTC" in cli("jobs", "--timezone", "AAA25BBB,J1,J9").output


@pytest.mark.sandbox
def test_a_bare_name_is_a_database(ask, db):
    server = {"PGHOST": db.info.host, "PGPORT": str(db.info.port), "PGUSER": db.info.user}
    assert ask("status", dsn=db.info.dbname, env=server)["database"] == db.info.dbname


def test_piped_jobs_are_one_line_each_whatever_the_datestyle(cli, db, schedule):
    schedule("close " * 30, "0 18 L * *", start_at="2100-01-01", timezone="Europe/Berlin")
    schedule("paused")
    db.execute("SELECT pgrelay.pause_job('paused'), pgrelay.schedule_once('once', '2100-06-01', 'SELECT 1')")
    result = cli("jobs", env={"PGDATESTYLE": "German", "PG_RELAY_JOBS_TIMEZONE": "asia/tokyo"})
    _, close, once, paused = result.stdout.splitlines()
    assert "2100-02-01T02:00:00+09:00" in close and close.endswith("(Europe/Berlin)")
    assert once.split()[:3] == ["once", "scheduled", "2100-06-01T09:00:00+09:00"]
    assert paused.split()[1] == "paused"


def test_runs_come_newest_last_and_say_why_they_failed(cli, ask, schedule, finish_run):
    schedule("a")
    schedule("b")
    ids = [finish_run("a"), finish_run("b"), finish_run("a", "error", "no rates", "P0001", "for EUR")]
    assert [run["run_id"] for run in ask("runs")] == ids
    assert [run["run_id"] for run in ask("runs", "a")] == [ids[0], ids[2]]
    assert [run["run_id"] for run in ask("runs", "-n", "2")] == ids[1:]
    assert cli("runs").stdout.endswith("SQLSTATE P0001; manual; error: no rates; detail: for EUR\n")
    for flags in ([], ["--follow", "--limit=0"]):
        unknown = cli("runs", "A", *flags)
        assert (unknown.exit_code, 'Did you mean "a"?' in unknown.output) == (2, True)


def test_follow_shows_each_result_once_even_of_a_run_that_began_long_ago(
    dsn, db, connect, schedule, finish_run, tmp_path
):
    schedule("slow")
    schedule("quick")
    worker = connect()
    db.execute("SELECT pgrelay.run_job_now('slow')")
    (slow,) = worker.execute("SELECT run_id FROM pgrelay.claim()").fetchone()
    db.execute("UPDATE pgrelay.lease SET launched_at = now() - interval '5 hours'")
    expected = [finish_run("quick") for _ in range(3)][-1:]

    path = tmp_path / "out"
    command = [sys.executable, "-m", "pg_relay", "runs", "--follow", "--json", "-n", "1", "--dsn", dsn]
    with path.open("w") as out, subprocess.Popen(command, stdout=out, preexec_fn=heed_sigint) as follower:
        try:
            wait_for(path.read_text)
            expected += [finish_run("quick") for _ in range(3)]
            wait_for(lambda: path.read_text().count("\n") >= 4)
            worker.execute("SELECT pgrelay.finish(%s)", [slow])
            wait_for(lambda: path.read_text().count("\n") >= 5)
            follower.send_signal(signal.SIGINT)
            assert follower.wait(60) == 0
        finally:
            follower.kill()
    assert [json.loads(line)["run_id"] for line in path.read_text().splitlines()] == [*expected, slow]


def test_preview_follows_the_servers_zone_rules(cli, ask, role):
    spring = ["30 2 * * *", "--after", "2031-03-29", "--timezone", "Europe/Berlin", "-n", "3"]
    assert cli("preview", *spring, user=role()).stdout.splitlines() == [
        "At 02:30 every day",
        "",
        "2031-03-29T02:30:00+01:00",
        "2031-03-30T03:00:00+02:00",
        "2031-03-31T02:30:00+02:00",
    ]
    posix = ask("preview", "90", "minutes", "--after", "2031-01-01", "--timezone", "<-03>+03", "-n", "1")
    assert posix["runs"] == ["2031-01-01T01:30:00-03:00"]


def test_a_misread_zone_is_refused_in_an_option_and_honoured_in_a_session_or_a_stored_job(cli, ask, db):
    for command in (["jobs"], ["timeline"], ["preview", "@daily"]):
        assert '"<+01>-01"' in cli(*command, "--timezone", "GMT+0100").output
    for command in (["runs", "--since"], ["preview", "@daily", "--after"]):
        assert "sign reversed" in cli(*command, "2027-01-04 09:00 GMT+1").output
    in_session = ask("preview", "@daily", "--after", "2031-01-01", "-n", "1", env={"PGTZ": "UTC+3"})
    assert in_session["runs"] == ["2031-01-02T00:00:00-03:00"]
    db.execute("SELECT pgrelay.schedule_job('stored', '@daily', 'SELECT 1')")
    db.execute("UPDATE pgrelay.queue SET timezone = 'UTC+3' WHERE job_name = 'stored'")
    assert ask("show", "stored")["next_runs"][-1].endswith("T03:00:00+00:00")


def test_preview_warns_of_what_would_surprise(ask, present):
    assert "+1" in ask("preview", "0 0 */2 * 1")["remarks"][0]["hint"]
    present("Asia/Tokyo")
    assert "Asia/Tokyo" in ask("preview", "0 2 * * *")["remarks"][0]["message"]
    assert ask("preview", "5 minutes")["remarks"] == []
    assert ask("preview", "0 2 * * *", "--timezone", "UTC")["remarks"] == []


def test_preview_names_the_cause_of_a_refusal(cli, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").touch()
    monkeypatch.chdir(tmp_path)
    for arguments, complaint in [
        (["0 25 * * *"], "hour 25"),
        (["@daily", "--timezone", "Mars"], '"Mars"'),
        (["@daily", "--after", "soon"], '"soon"'),
        (["0", "2", "notes.txt", "notes.txt", "notes.txt"], "in quotes"),
        (["caf\udce9"], "UTF-8"),
    ]:
        result = cli("preview", *arguments)
        assert (result.exit_code, complaint in result.output) == (2, True), result.output


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.0031, "3ms"), (0.9996, "1.0s"), (9.96, "10s"), (59.6, "1m00s"), (3725, "1h02m"), (183600, "2d03h")],
)
def test_durations_round_without_carrying_wrongly(seconds, text):
    assert duration(seconds) == text


def test_nothing_overflows_a_narrow_terminal(cli, schedule, finish_run, present):
    name = "月末の締め処理-" + "x" * 80
    schedule(name, "5,35 8-18/2 * * *", timezone="America/Argentina/Buenos_Aires")
    finish_run(name, "error", "long " * 60)
    present()
    for command in ("status", "jobs", "runs", "timeline", "doctor"):
        screen = re.sub(r"\x1b\[[0-9;]*m", "", cli(command, columns=80).stdout)
        assert "月末" in screen
        assert max(map(cell_len, screen.splitlines())) <= 80, screen
