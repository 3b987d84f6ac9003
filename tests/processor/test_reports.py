"""p_on_rows and p_fail_on_rows."""

import asyncio
import csv
import io
import json
import random
import signal
from decimal import Decimal
from email.message import EmailMessage
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from pg_relay.processor.executors.email.report import PLACEHOLDER, ReportClient
from tests.jobs import backend_is_gone, call, column, due_job, results, schedule, statuses, value
from tests.processor import test_email
from tests.processor.test_email import Inbox
from tests.support import wait_for
from tests.workflow.helpers import ended, register, start, step

smtp = test_email.smtp


@pytest.fixture
def held(db):
    """The payloads of a channel `out`, which keeps its events."""
    call(db, "register_channel", "out", "worker", None)
    query = "SELECT payload FROM pgrelay.queue WHERE channel = 'out'"
    return lambda: [json.loads(payload, parse_float=Decimal) for payload in column(db, query)]


def test_an_emailed_report_names_the_period_only_of_a_job_that_uses_it(db, processor, smtp):
    call(db, "register_channel", "mail", "email", '{"to": "ops@example.com"}')
    for name, sql in ("close", "SELECT pgrelay.period()"), ("plain", "SELECT 1"):
        schedule(db, name, "@monthly", payload=sql, timezone="UTC", on_rows="mail")
        call(db, "backfill", name, "2025-01-01 00:00+00", "2025-02-01 00:00+00")
    inbox, env = smtp()
    assert processor("--once", env=env).wait() == 0

    period = "Its period is from 00:00:00 UTC on 1 January 2025 to 00:00:00 UTC on 1 February 2025."
    named = {mail["Subject"][8:13]: period in mail.get_body().get_content() for _, mail in inbox.received}
    assert named == {"close": True, "plain": False}


def test_rows_are_emailed_as_csv(db, processor, smtp):
    call(db, "register_channel", "mail", "email", '{"to": "ops@example.com", "from_payload": ["subject"]}')
    large = "SELECT n, -n * 1.5 AS owed, 'a, \"é\"' AS note FROM generate_series(1, 100000) AS n"
    awkward = r"""
        SELECT * FROM (VALUES ('a,b'), ('say "hi"'), (E'one\r\ntwo\nthree'), ('Zoë 🦀'), ('-5'), (''), (NULL),
            ('=1+1'), ('+49 30'), ('-2+3'), ('@SUM(A1)'), (' =1'), (E'\tx')
        ) AS t ("=title"), (SELECT 1 AS n) AS n"""
    due_job(db, "large", payload=large, on_rows="mail")
    due_job(db, "../Daily sales\n", payload=awkward, on_rows="mail")
    due_job(db, "empty", payload="SELECT 1 WHERE false", on_rows="mail")
    inbox, env = smtp()
    assert processor("--once", env=env).wait() == 0

    by_subject = {message["Subject"].partition(" (")[0]: message for _, message in inbox.received}
    assert sorted(by_subject) == ["Report: ../Daily sales , 13 rows", "Report: large, 100000 rows"]
    small, big = (next(by_subject[subject].iter_attachments()) for subject in sorted(by_subject))
    assert "returned 100000 rows" in by_subject["Report: large, 100000 rows"].get_body().get_content()
    assert small.get_content_type() == "text/csv"
    assert small.get_filename().startswith("Daily-sales-2") and small.get_filename().endswith(".csv")

    def read(file):
        text = file.get_payload(decode=True).decode()
        assert text.startswith("\ufeff")
        return list(csv.reader(io.StringIO(text[1:], newline="")))

    assert read(big) == [
        ["n", "owed", "note"],
        *([str(n), str(-n * 1.5), 'a, "é"'] for n in range(1, 100001)),
    ]
    assert [row[0] for row in read(small)] == [
        *("'=title", "a,b", 'say "hi"', "one\r\ntwo\nthree", "Zoë 🦀", "-5", "", ""),
        *("'=1+1", "'+49 30", "'-2+3", "'@SUM(A1)", "' =1", "'\tx"),
    ]
    assert b'\r\n"",1\r\n,1\r\n' in small.get_payload(decode=True)


def test_the_last_statements_rows_go_to_other_channels_as_json(db, connect, processor, held, role):
    typed = r"""SELECT 1 AS a, 2 AS a, 0.1000000000000000000001 AS exact, 'NaN'::float8 AS nan, true AS yes,
                NULL AS nothing, '{"k": [1]}'::jsonb AS doc, E'"é\n' AS text, '7' AS digit"""
    db.execute("CREATE PROCEDURE commits(INOUT n int) LANGUAGE plpgsql AS 'BEGIN COMMIT; END'")
    db.execute(f"GRANT pgrelay_user TO {role}")
    one = "SELECT 1 AS n"
    with_one_row = {
        "last": {"payload": f"SELECT 5, 6; {one};"},
        "own transaction": {"payload": f"BEGIN ISOLATION LEVEL SERIALIZABLE; {one}; COMMIT"},
        "rolled back": {"payload": f"BEGIN READ ONLY; {one}; ROLLBACK"},
        "reset": {"payload": f"SET work_mem = '8MB'; {one}; RESET work_mem"},
        "call": {"payload": "CALL commits(1)"},
        "read-only": {"payload": one, "settings": '{"default_transaction_read_only": true}'},
        "elsewhere": {"payload": one, "database": "postgres"},
        "unlogged": {"payload": one, "log": "errors"},
    }
    for name, options in with_one_row.items():
        due_job(db, name, on_rows="out", **options)
    schedule(user := connect(role), "user's", payload=one, on_rows="out")
    call(user, "run_job_now", "user's")
    job = due_job(db, "typed", payload=typed, on_rows="out")
    due_job(db, "none at last", payload=f"{one}; {one} WHERE false", on_rows="out")
    due_job(db, "fails", payload="SELECT 1 / (3 - n) FROM generate_series(1, 5) AS n", on_rows="out")
    rowless = due_job(db, "rowless", payload=f"{one}; DO 'BEGIN END'", on_rows="out")
    register(db, step("each", one, for_each="VALUES ('x')", when="true", on_rows="out"), step("quiet", one))
    start(db)
    assert processor("--once").wait() == 0

    reports = {report["job"]: report for report in held()}
    assert sorted(report["job"] for report in held()) == sorted([*with_one_row, "user's", "typed", "flow"])
    typed_report = reports.pop("typed")
    assert [(report["count"], report["rows"]) for report in reports.values()] == [(1, [{"n": 1}])] * 10
    assert (reports["flow"]["step"], reports["flow"]["item"]) == ("each", "x")
    assert typed_report["run_id"] == results(db, job)[0].id
    assert list(typed_report["rows"][0].items()) == [
        *(
            ("a", 1),
            ("a_2", 2),
            ("exact", Decimal("0.1000000000000000000001")),
            ("nan", "NaN"),
            ("yes", True),
        ),
        *(("nothing", None), ("doc", {"k": [1]}), ("text", '"é\n'), ("digit", "7")),
    ]
    assert "p_on_rows does nothing, as the last statement is no query" in results(db, rowless)[0].message
    assert value(user, "SELECT count(*) FROM pgrelay.queue WHERE channel = 'out'") == 1

    call(db, "register_channel", "out", "worker", None, senders="{}")
    call(user, "run_job_now", "user's")
    assert processor("--once").wait() == 0
    assert "may not send to channel" in call(user, "scheduled_job_runs", "user's")[0].message


@pytest.mark.parametrize("commits", [True, False])
def test_a_report_is_sent_once_although_its_processor_dies_at_the_commit(db, processor, gate, held, commits):
    db.execute(f"""
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
            AS $$BEGIN PERFORM FROM ({gate.WAIT}) AS gate; RETURN NULL; END$$;
        CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON seen INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION wait()""")
    sql = "INSERT INTO seen VALUES (current_setting('pgrelay.run_id')) RETURNING what"
    job, first = due_job(db, payload=sql, on_rows="out"), processor()
    (backend,) = gate.reached()
    first.send_signal(signal.SIGSTOP)
    if commits:
        gate.open()
        wait_for(lambda: column(db, "SELECT what FROM seen"))
    first.kill()
    wait_for(lambda: backend_is_gone(db, backend))
    gate.open()
    assert held() == []

    processor()
    wait_for(lambda: "ok" in statuses(db, job))
    assert statuses(db, job) == (["ok"] if commits else ["interrupted", "ok"])
    assert [report["rows"] for report in held()] == [[{"what": value(db, "SELECT what FROM seen")}]]
    assert value(db, "SELECT count(*) FROM seen") == 1
    assert value(db, "SELECT count(*) FROM pgrelay._report") == 0


def test_csv_does_not_go_to_a_channel_that_has_come_to_expect_json(db, processor, gate, held):
    call(db, "register_channel", "mail", "email", '{"to": "ops@example.com"}')
    job = due_job(db, payload=gate.WAIT, on_rows="mail")
    processor()
    gate.reached()
    call(db, "alter_job", "job", '{"on_rows": "out"}')
    gate.open()
    assert "changed between email and another type" in results(db, job)[0].message
    assert held() == []


def test_a_report_is_sent_in_small_pieces_under_its_true_size(smtp):
    class Sizes(Inbox):
        async def handle_DATA(self, server, session, envelope):
            self.options, self.size = envelope.mail_options, len(envelope.content)
            return await super().handle_DATA(server, session, envelope)

    async def send(port):
        async with ReportClient(hostname="127.0.0.1", port=port, local_hostname="localhost") as client:
            client.report, write = content, client.protocol.write
            client.protocol.write = lambda piece: (sizes.append(len(piece)), write(piece))
            await client.send_message(message, sender="a@example.com", recipients="b@example.com")

    content, sizes, message = random.Random(1).randbytes(300_001), [], EmailMessage()
    message.set_content(".\n.dots\n")
    message.add_attachment(PLACEHOLDER, "text", "csv")
    inbox, env = smtp(inbox_type=Sizes)
    asyncio.run(send(urlsplit(env["PG_RELAY_SMTP_URL"]).port))
    text, file = inbox.received[0][1].iter_parts()
    assert (text.get_content().split(), file.get_payload(decode=True)) == ([".", ".dots"], content)
    assert f"SIZE={inbox.size}" in inbox.options and max(sizes) < 100_000


def test_rows_past_the_limit_are_an_error_and_are_not_held_in_memory(db, processor, held):
    wide = "SELECT repeat('x', 100000) AS x, generate_series(1, {})"
    endless = due_job(db, "endless", payload=wide.format(10**12), on_rows="out", max_retries=3)
    script = f"INSERT INTO seen VALUES ('undone'); {wide.format(3000)}"
    large = due_job(db, "large", payload=script, on_rows="out")
    not_last = due_job(db, "not last", payload=f"{wide.format(200)}; SELECT 1 AS n", on_rows="out")
    process = processor()
    for job in (endless, large):
        (run,) = results(db, job)
        assert (run.status, run.message) == ("error", "the rows for p_on_rows are over the limit of 10 MiB")
    results(db, not_last)
    assert ([report["rows"] for report in held()], column(db, "SELECT what FROM seen")) == ([[{"n": 1}]], [])
    if (status := Path(f"/proc/{process.pid}/status")).exists():
        assert int(status.read_text().partition("VmHWM:")[2].split()[0]) < 200_000  # kB, of 300,000 returned.


def test_a_webhooks_report_has_a_line_for_a_chat_service(db, processor):
    for name, more in (("fixed", {}), ("chosen", {"from_payload": ["url"]})):
        call(db, "register_channel", name, "webhook", json.dumps({"url": "${HOOK}"} | more))
        due_job(db, f"<!{name}>", payload="SELECT '<!here>' AS note", on_rows=name)
    assert processor("--once").wait() == 0  # It lacks the secret, so the events stay.
    sent = dict(
        db.execute("SELECT channel, payload::json FROM pgrelay.queue WHERE job_name IS NULL").fetchall()
    )
    assert sent["fixed"]["rows"] == json.loads(sent["chosen"]["body"])["rows"] == [{"note": "<!here>"}]
    assert sent["fixed"]["text"].startswith('Job "&lt;!fixed&gt;" of database ')


def test_rows_fail_a_check(db, processor, held):
    call(db, "register_channel", "told", "worker", None)
    rows = r"SELECT n, NULL AS why, E'a\nb' || repeat('é', 500) AS long FROM generate_series(1, 25) AS n"
    script = f"INSERT INTO seen VALUES ('undone'); {rows}"
    failing = due_job(db, "bad", payload=script, fail_on_rows=True, on_rows="out", on_failure="told")
    passing = due_job(db, "good", payload=f"{rows} WHERE false", fail_on_rows=True)
    blind = [
        due_job(db, sql, payload=sql, fail_on_rows=True)
        for sql in ("INSERT INTO seen VALUES ('no RETURNING')", "COPY (SELECT 1) TO STDOUT", "RESET ALL")
    ]
    register(
        db, step("check", "SELECT 7 AS id", fail_on_rows=True), step("load", "INSERT INTO seen VALUES (1)")
    )
    flow = start(db)
    assert processor("--once").wait() == 0

    (run,) = results(db, failing)
    assert (run.status, run.message, run.returned_rows) == ("error", "the check returned 25 rows", 25)
    assert run.detail.split("\n") == [
        "25 rows, of which the first 20 are:",
        "n | why | long",
        *(f"{n} | NULL | a b{'é' * 94}..." for n in range(1, 21)),
    ]
    told = value(db, "SELECT payload::json FROM pgrelay.queue WHERE channel = 'told'")
    assert (told["detail"], [len(report["rows"]) for report in held()]) == (run.detail, [25])
    assert (statuses(db, passing), column(db, "SELECT what FROM seen")) == (["ok"], [])
    assert all("has nothing to check" in results(db, job)[0].message for job in blind)
    assert ended(db, flow).message == 'step "check" failed: the check returned 1 row'
    assert "id\n7" in call(db, "scheduled_job_runs", "flow")[0].detail


def test_the_options_need_sql_and_a_channel(db, held):
    register(db, step("report", on_rows="out"))
    for refused in (
        lambda: schedule(db, channel="out", fail_on_rows=True),
        lambda: call(db, "alter_job", "flow", '{"on_rows": "out"}'),
        lambda: register(db, step("send", channel="out", on_rows="out")),
        lambda: register(db, step("wait", None, wait_for="true", fail_on_rows=True)),
    ):
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="p_fail_on_rows do not apply"):
            refused()
    for unknown in (lambda: schedule(db, on_rows="otu"), lambda: register(db, step("a", on_rows="otu"))):
        with pytest.raises(psycopg.errors.UndefinedObject, match='no channel "otu"'):
            unknown()
    schedule(db, on_rows="out")
    with pytest.raises(psycopg.errors.DependentObjectsStillExist, match="2 jobs"):
        call(db, "drop_channel", "out")
