"""`pg_relay export` and `pg_relay apply`."""

import re
from datetime import datetime, timezone
from pathlib import Path

import pytest

from tests.jobs import YEARLY, call, column, listed, notify, value
from tests.support import open_connection, temporary_database

EVERY_OPTION = Path(__file__).with_name("every_option.sql").read_text(encoding="utf-8")
STORED = """
    SELECT job_name, pgrelay._options_of(q) || jsonb_build_object('graph', w.steps), paused, owner
    FROM pgrelay.queue AS q LEFT JOIN pgrelay.workflows AS w ON w.job_id = q.id WHERE job_name IS NOT NULL
    UNION ALL SELECT name, pgrelay._options_of(c), paused, NULL FROM pgrelay.channel AS c
    UNION ALL SELECT name, to_jsonb(a), NULL, NULL FROM pgrelay._alert AS a
    UNION ALL SELECT name, to_jsonb(f) - 'version', NULL, NULL FROM pgrelay._freeze AS f ORDER BY 1, 2"""


def job(name, more=""):
    return f"SELECT pgrelay.schedule_job('{name}', '{YEARLY}', 'SELECT 1'{more});\n"


def channel(name, more=""):
    return f"SELECT pgrelay.register_channel('{name}', 'sql', 'SELECT 1'{more});\n"


def names(db):
    return column(db, "SELECT name FROM pgrelay.jobs ORDER BY 1")


@pytest.fixture
def apply(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def apply(content, *flags, **options):
        Path("jobs.sql").write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("apply", "jobs.sql", *flags, **options)

    return apply


def test_a_file_may_tune_the_queue_table(apply, db):
    apply(job("a") + "ALTER TABLE pgrelay.queue SET (fillfactor = 80);")
    assert value(
        db, "SELECT 'fillfactor=80' = ANY (reloptions) FROM pg_class WHERE oid = 'pgrelay.queue'::regclass"
    )
    assert names(db) == ["a"]


def test_every_option_survives_export_and_apply(cli, apply, db, role, server, template):
    user, worker = role("pgrelay_user"), role()
    db.execute(EVERY_OPTION.replace(":user", user).replace(":worker", worker))
    unused = db.execute("""
        SELECT name FROM pgrelay._option
        EXCEPT SELECT o ->> 'name' FROM pgrelay._definitions(), jsonb_array_elements(options) AS o""")
    assert {name for (name,) in unused} <= {"node"}, "add these options to every_option.sql"

    hostile = {"PGTZ": "Asia/Kathmandu", "PGOPTIONS": "-c IntervalStyle=sql_standard -c DateStyle=SQL,DMY"}
    exported = cli("export").stdout
    assert cli("export", env=hostile).stdout == exported
    assert exported.replace("\n", "").isprintable()
    stored = db.execute(STORED).fetchall()
    assert apply(exported).stdout == "No definition changed.\n"
    assert db.execute(STORED).fetchall() == stored

    with temporary_database(server.dsn(), f"TEMPLATE {template}") as other:
        result = apply(b"\xef\xbb\xbf" + exported.replace("\n", "\r\n").encode(), dsn=other, env=hostile)
        assert result.exit_code == 0, result.output
        assert cli("export", dsn=other).stdout == exported
        with open_connection(other) as copy:
            assert copy.execute(STORED).fetchall() == stored


def test_it_shows_which_steps_of_a_workflow_changed(apply, db):
    flow = "SELECT pgrelay.schedule_workflow('flow', 'manual', ARRAY[{}]);".format
    a, b, fixed = (
        "pgrelay.step('a', 'TABLE a')",
        "pgrelay.step('b', 'TABLE x')",
        "pgrelay.step('b', 'TABLE b')",
    )
    assert apply(flow(f"{a}, {b}")).stdout.startswith("added      workflow flow\n")
    assert [line.strip() for line in apply(flow(fixed)).stdout.splitlines()[:-1]] == [
        "changed    workflow flow",
        "step a: removed",
        "step b, after: ARRAY['a'] -> '{}'",
        "step b, payload: 'TABLE x' -> 'TABLE b'",
    ]
    assert "withdrawn  workflow flow" in apply(job("other"), "--prune", "*").stdout


def test_it_shows_a_changed_alert(apply, db):
    call(db, "register_channel", "ops", "sql", "SELECT 1")
    assert apply("SELECT pgrelay.set_alert('pager', 'ops')").stdout == "added      alert pager\n1 added.\n"
    assert (
        "kinds: default -> ARRAY['slow']"
        in apply("SELECT pgrelay.set_alert('pager', 'ops', '{slow}')").stdout
    )


def test_any_admin_can_apply_an_export_without_taking_the_jobs_over(cli, apply, db, schedule):
    schedule("as-superuser", login=True)
    assert apply(cli("export", user="pgrelay").stdout, user="pgrelay").stdout == "No definition changed.\n"
    assert listed(db, "as-superuser").owner == db.info.user


def test_a_user_exports_only_its_own_and_a_monitor_nothing(cli, apply, db, schedule, role):
    user = role("pgrelay_user")
    schedule("theirs")
    call(db, "register_channel", "mail", "sql", "SELECT 1")
    assert apply(job("mine"), "--prune", "*", user=user).stdout == "added      job mine\n1 added.\n"
    assert re.findall(r"pgrelay\.\w+\('(\w+)'", cli("export", user=user).stdout) == ["mine"]
    assert "belongs to another role" in apply(job("theirs"), user=user).output
    refused = cli("export", user=role("pgrelay_monitor"))
    assert refused.exit_code == 2 and "Connect as a pgrelay_admin" in refused.output


def test_it_shows_what_changed_and_prunes_only_what_matches_and_is_not_listed(apply, db):
    apply("".join(map(job, ["app_a", "app_b", "app_c", "apple"])))
    file = job("app_a") + job("app_b", ", p_timeout := '90 s'") + job("app_d")
    expected = [
        "changed    job app_b",
        "             timeout: default -> '1 min 30 secs'",
        "added      job app_d",
        "withdrawn  job app_c",
    ]
    assert apply(file, "--prune", "app_%", "--dry-run").stdout.splitlines()[:-1] == expected
    assert names(db) == ["app_a", "app_b", "app_c", "apple"]
    assert apply(file, "--prune", "app_*").stdout.splitlines()[:-1] == expected
    assert names(db) == ["app_a", "app_b", "app_d", "apple"]
    assert "matches nothing" in apply(file, "--prune", "app_??").stderr
    assert "is empty" in apply("-- oops\n", "--prune", "*").output


def test_a_file_is_read_as_editors_save_it_and_as_people_write_it(apply, db):
    file = "BEGIN;\n-- é; 'x\nSELECT pgrelay.schedule_job('é', '5', 'SELECT 1\n+ 1');\nCOMMIT\n"
    result = apply(file)
    assert "jobs.sql:3: notice:" in result.stderr
    for encoding in ("utf-8-sig", "utf-16"):
        assert apply(file.replace("\n", "\r\n").encode(encoding)).stdout == "No definition changed.\n"
    assert listed(db, "é").payload == "SELECT 1\n+ 1"


def test_a_file_has_the_roles_search_path_and_an_admin_is_shown_all_that_it_changed(apply, db, role):
    db.execute(job("a") + job("b") + channel("c") + channel("d"))
    db.execute("CREATE VIEW doomed AS SELECT 'b' AS name; GRANT SELECT ON doomed TO PUBLIC")
    script = """SELECT pgrelay.pause_job('a'); SELECT pgrelay.drop_channel('c');
                SELECT pgrelay.unschedule_job(name) FROM doomed;"""
    shown = apply(script, user=role("pgrelay_admin")).output
    changes = re.findall(r"^(\w+) +(?:job|channel) (\w)$", shown, re.MULTILINE)
    assert changes == [("changed", "a"), ("withdrawn", "c"), ("withdrawn", "b")], shown


def test_an_error_is_reported_with_its_line_and_changes_nothing(apply, db):
    for rest, expected in [
        ("\nSELECT pgrelay.schedule_job('x',\n'0 25 * * *', 'SELECT 1');", "jobs.sql:3: invalid cron spec"),
        ("SELECT 'ééééééééé',\n\n  nonsense\n;", 'jobs.sql:4: column "nonsense"'),
        ("SELECT pgrelay.schedule_jib();", "jobs.sql:2: function pgrelay.schedule_jib() does not exist"),
        ("\nCOMMIT;\nSELECT 1;", "jobs.sql:3: COMMIT is not allowed"),
        ("SELECT 'open;\nSELECT 1;", "jobs.sql:2: unterminated quoted string"),
        ("\n/* open", "jobs.sql:3: a comment is never closed"),
        ("\\set x 1", "jobs.sql:2: syntax error"),
        ("DO $$ BEGIN COMMIT; END $$;", "jobs.sql:2: invalid transaction termination"),
        ("\n-- caf\udce9", "jobs.sql:3: this is not UTF-8"),
    ]:
        result = apply((job("first") + rest).replace("\n", "\r\n").encode(errors="surrogateescape"))
        assert (result.exit_code, expected in result.output) == (2, True), result.output
        assert names(db) == []


def test_a_past_one_off_job_is_not_run_again(cli, apply, db):
    db.execute("SELECT pgrelay.schedule_once('migrate', now() - interval '1 second', 'SELECT 1')")
    call(db, "pause_job", "migrate")
    exported = cli("export").stdout
    assert "payload: 'SELECT 1' -> 'SELECT 2'" in apply(exported.replace("SELECT 1", "SELECT 2")).stdout
    call(db, "resume_job", "migrate")
    assert value(db, "SELECT pgrelay.finish(run_id) FROM pgrelay.claim()")
    db.execute("SELECT pgrelay.purge_queue('0'), pgrelay.purge_log('0')")
    result = apply(exported)
    assert (result.exit_code, "skipped    job migrate" in result.stdout) == (0, True)
    assert names(db) == []


ENDED = "DTSTART:20200101T090000Z RRULE:FREQ=DAILY;COUNT=3"
TO_2090 = "DTSTART:20200101T090000Z RRULE:FREQ=YEARLY;UNTIL=20900101T000000Z"


def test_a_job_that_is_over_is_skipped_and_the_rest_is_deployed(apply, db):
    file = (
        job("ended").replace(YEARLY, ENDED)
        + "SELECT pgrelay.pause_job('ended');"
        + f"SELECT pgrelay.schedule_workflow('flow', '{ENDED}', ARRAY[pgrelay.step('a', 'SELECT 1')]);"
        + job("expired", ", p_expire_at := '2020-01-01'")
        + job("manual").replace(YEARLY, "manual")
    )
    result = apply(file)
    assert re.findall(r"skipped +job (\w+)", result.stdout) == ["ended", "flow", "expired"], result.output
    assert (result.exit_code, names(db), apply(file, "--check").exit_code) == (0, ["manual"], 0)
    assert "there is no job" in apply(file + "SELECT pgrelay.pause_job('endet');").output
    assert (
        "no occurrence left"
        in apply(job("late", ", p_start_at := '2095-01-01'").replace(YEARLY, TO_2090)).output
    )


def test_a_job_does_not_keep_its_old_spec_once_the_file_has_ended_it(apply, db):
    once = "SELECT pgrelay.schedule_once('once', '{}-01-01', 'SELECT 1');".format
    apply(job("report") + once(2090))
    file = job("report").replace(YEARLY, ENDED) + once(2020)
    said = apply(file).stdout
    assert ("withdrawn  job report" in said, names(db)) == (True, ["once"])
    assert said.count("keeps its old definition") == 1 and apply(file, "--check").exit_code == 1


def test_a_name_that_is_registered_twice_is_an_error_with_both_places(apply, cli, db):
    alert = "SELECT pgrelay.set_alert('x', 'x');\n"
    flow = "SELECT pgrelay.schedule_workflow('x', 'manual', ARRAY[pgrelay.step('a', 'SELECT 1')]);"
    file = channel("x") + job("x") + alert
    for _ in ("new", "unchanged"):
        for again, kind, line in [(channel("x"), "channel", 1), (flow, "job", 2), (alert, "alert", 3)]:
            result = apply(file + again)
            assert f'jobs.sql:4: {kind} "x" is already registered at jobs.sql:{line}' in result.output
            assert result.exit_code == 2
        assert apply(file).exit_code == 0
    Path("more.sql").write_text(job("y") + job("x"))
    assert 'more.sql:2: job "x" is already registered at jobs.sql:2' in cli("apply", ".").output
    assert names(db) == ["x"]
    assert apply(job("y") + """SELECT pgrelay.alter_job('y', '{"max_retries": 1}');""").exit_code == 0


def test_a_folder_is_one_transaction_of_its_sql_files_in_order(apply, cli, db, role, tmp_path):
    user = role("pgrelay_user")
    for name, text in {
        "deploy/0-channels.sql": channel("mail") + f"SET ROLE {user}; SET TimeZone = 'Asia/Tokyo';",
        "deploy/billing/close.SQL": job("close", ", p_channel := 'mail', p_start_at := '2090-01-01'"),
        "deploy/billing/.#close.sql": "an editor's",
        "deploy/..data/0-channels.sql": channel("mail"),
        "deploy/README.md": "Not SQL",
        "shared/linked.sql": job("linked"),
        "empty/README.md": "",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Path("deploy/shared").symlink_to(tmp_path / "shared")
    Path("deploy/z.sql").symlink_to("gone.sql")
    assert "cannot read deploy/z.sql: No such file" in cli("apply", "deploy").output
    Path("deploy/gone.sql").write_text("\nSELECT 1 / 0")
    assert ("deploy/gone.sql:2: division by zero" in cli("apply", "deploy").output, names(db)) == (True, [])
    Path("deploy/gone.sql").write_text("")
    assert cli("apply", "deploy", "shared/linked.sql").stdout.endswith("3 added.\n")
    close = listed(db, "close")
    assert (close.owner, close.start_at) == (db.info.user, datetime(2090, 1, 1, tzinfo=timezone.utc))
    assert "empty has no .sql file" in cli("apply", "deploy", "empty", "--prune", "*").output


def test_pruning_drops_alerts_and_those_channels_that_nothing_needs(apply, db):
    def kept(result):
        assert result.exit_code == 0, result.output
        return sorted(re.findall(r"kept +channel (\S+)", result.stdout))

    stays = channel("app-listed") + job("app-job", ", p_channel := 'app-used'")
    apply(
        "".join(map(channel, ["other", "app-used", "app-waiting", "app-failed", "app-z"]))
        + channel("app-a", ", p_on_failure := 'app-z'")
        + channel("app-zz", ", p_on_failure := 'app-z'")
        + job("app-old", ", p_channel := 'app-a'")
        + "SELECT pgrelay.set_alert('app-pager', 'app-zz');"
        + "SELECT pgrelay.set_alert('other', 'other');"
        + stays
    )
    failed = notify(db, "app-failed")
    db.execute("SELECT pgrelay.finish(run_id, 'error', 'no') FROM pgrelay.claim()")
    waiting = notify(db, "app-waiting")
    assert kept(apply(stays, "--prune", "app-*")) == ["app-failed", "app-used", "app-waiting"]
    assert column(db, "SELECT name FROM pgrelay.alerts") == ["other"]
    assert apply(stays, "--prune", "app-*", "--check").exit_code == 0
    call(db, "cancel", failed), call(db, "cancel", waiting)
    assert kept(apply(stays, "--prune", "app-*")) == ["app-used"]
    left = column(db, "SELECT name FROM pgrelay.channels WHERE name NOT LIKE 'pg_relay.%%' ORDER BY 1")
    assert left == ["app-listed", "app-used", "other"]


def test_pruning_keeps_the_jobs_that_a_remaining_job_requires(apply, db):
    stays = job("app-report", ", p_requires := '{app-sum}'")
    sums = job("app-sum", ", p_requires := '{app-load}'")
    apply(job("app-load") + sums + stays + job("app-old") + job("app-older", ", p_requires := '{app-old}'"))
    result = apply(stays, "--prune", "app-*")
    assert sorted(re.findall(r"kept +job (\S+)", result.stdout)) == ["app-load", "app-sum"]
    assert names(db) == ["app-load", "app-report", "app-sum"]
    assert apply(stays, "--prune", "app-*", "--check").exit_code == 0


def test_check_shows_changed_sql_as_a_diff_and_exits_with_1(apply, db):
    lines = [f"SELECT {number}; " for number in range(200)]
    file = job("long").replace("SELECT 1", "\n".join(lines))
    assert [apply(file, flag).exit_code for flag in ("--dry-run", "--check")] == [0, 1]
    assert [apply(file).exit_code, apply(file, "--check").exit_code] == [0, 0]
    result = apply(file.replace("SELECT 100;", "SELECT \x1b;"), "--check")
    assert [line.strip() for line in result.stdout.splitlines()[:-1]] == [
        *("changed    job long", "payload:", "@@ -98,7 +98,7 @@", "SELECT 97;", "SELECT 98;", "SELECT 99;"),
        *("-SELECT 100;\\x20", "+SELECT \\x1b;\\x20", "SELECT 101;", "SELECT 102;", "SELECT 103;"),
    ]
    assert (result.exit_code, listed(db, "long").payload) == (1, "\n".join(lines))


def test_what_stays_paused_is_mentioned_unless_the_file_pauses_it(apply, db):
    file = channel("mail") + job("a") + job("b") + "SELECT pgrelay.pause_job('b');"
    apply(file + job("unlisted"))
    db.execute("SELECT pgrelay.pause_channel('mail'), pgrelay.pause_job(name) FROM pgrelay.jobs")
    result = apply(file, "--check")
    assert (result.exit_code, re.findall(r"paused +(\w+ \w+)\n", result.stdout)) == (
        0,
        ["channel mail", "job a"],
    )


def test_registering_what_is_unchanged_writes_and_locks_nothing(cli, apply, db, role):
    """A transaction gets an id with the first row that it writes or locks."""
    file = EVERY_OPTION.replace(":user", role("pgrelay_user")).replace(":worker", role())
    file += channel("no-options")
    db.execute(file)
    refusal = "DO $$ BEGIN ASSERT pg_current_xact_id_if_assigned() IS NULL, 'it wrote or locked'; END $$;"
    for text in (file, cli("export").stdout):
        result = apply(
            text + "SELECT pgrelay.resume_job('hourly'), pgrelay.resume_channel('pong');" + refusal
        )
        assert result.stdout == "No definition changed.\n", result.output
    with db.transaction():
        db.execute(re.sub(r"SELECT pgrelay.pause_job.*", "", file) + refusal)
    assert "it wrote or locked" in apply(file.replace("'90 s'", "'91 s'") + refusal).output
