"""Ways for work not to happen.

Each is a generator. It causes the trouble, and yields the kind, the subject and words of the cause that it
expects in pgrelay.problems. It is sent that row's hint, and does what the hint says.
"""

import json
import re
from contextlib import suppress
from http.client import HTTPConnection

import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from pg_relay.sandbox import Server
from tests.jobs import YEARLY, column, make_due, value
from tests.monitoring.site import WORK, Site
from tests.monitoring.support import age_leases, age_log, forget_outages, problems
from tests.support import wait_for
from tests.webhooks.receiver import Receiver

pytestmark = pytest.mark.sandbox
WAYS = []
way = WAYS.append
# Work that waits on purpose, or on a channel that is still moving. Every other way is a problem.
WARNINGS = {
    "manual_run_of_a_paused_job_fails_and_so_does_its_retry",  # Its p_on_failure channel is told.
    "every_job_is_paused_with_its_channel",
    "everything_is_paused",
    "job_is_paused_and_forgotten",
    "channel_is_at_its_limit",
    "repeat_of_an_interrupted_run_waits_for_the_same_lock",
}


@way
def no_processor(site):
    site.processor.stop()
    site.job()
    assert "pg_relay run" in (yield "no_processor", "postgres", "No Processor")
    site.processor = site.start_processor()


@way
def database_is_a_copy(site):
    site.call("pause_copies", True)
    # A restore writes the row anew, in a database that the row does not name.
    site.db.execute("UPDATE pgrelay._original SET origin = 'another database'")
    site.job()
    site.run_sql_of((yield "paused", "postgres", "is a copy"))


@way
def job_fails(site):
    site.set_pages(0)
    site.job(late="1 s")
    hint = yield "failing", "close", "division by zero"
    site.set_pages(1)
    site.run_sql_of(hint)
    query = "SELECT scheduled_for FROM pgrelay.scheduled_job_runs('close', 2) WHERE status <> 'running'"
    wait_for(lambda: len(times := column(site.db, query)) == 2 and times[0] == times[1])


@way
def job_times_out(site):
    site.job(sql=f"SELECT pg_sleep(0.3); {WORK}", timeout="0.1 s")
    hint = yield "failing", "close", "timed out"
    assert "Raise p_timeout" in hint
    site.call("alter_job", "close", '{"timeout": "1 minute"}')
    site.run_sql_of(hint)


@way
def role_is_revoked(site):
    with site.db.transaction():
        site.job(run_as="app")
        site.db.execute("REVOKE app FROM pgrelay")
    hint = yield "failing", "close", 'role "app"'
    site.db.execute("GRANT app TO pgrelay")
    site.run_sql_of(hint)


@way
def spec_breaks(site):
    with site.db.transaction():
        site.job()
        site.db.execute("UPDATE pgrelay.queue SET spec = '0 25 * * *' WHERE resolution IS NULL")
    assert "Register the job again" in (yield "failing", "close", "hour 25")
    site.job()


@way
def one_off_job_fails(site):
    site.set_pages(0)
    site.call("schedule_once", "migrate", "now", WORK)
    hint = yield "failed", "migrate", "division by zero"
    site.set_pages(1)
    site.run_sql_of(hint)


@way
def manual_run_of_a_paused_job_fails_and_so_does_its_retry(site):
    site.set_pages(0)
    site.call("register_channel", "told", "sql", "INSERT INTO other DEFAULT VALUES")
    site.call("schedule_job", "close", YEARLY, WORK, max_retries=1, on_failure="told")
    site.call("pause_job", "close")
    site.call("run_job_now", "close")
    hasten = "UPDATE pgrelay.queue SET run_at = now() WHERE attempt = 2 AND resolution IS NULL"
    wait_for(lambda: site.db.execute(hasten).rowcount)
    site.wake()
    hint = yield "failed", "close", "division by zero"
    wait_for(lambda: value(site.db, "SELECT count(*) FROM other"))
    site.set_pages(1)
    site.run_sql_of(hint)


@way
def events_fail_for_good(site):
    site.set_pages(0)
    site.call("register_channel", "orders", "sql", WORK)
    site.db.execute("SELECT pgrelay.notify('orders') FROM generate_series(1, 20)")
    hint = yield "failed", "orders", "20 events .* division by zero"
    site.set_pages(1)
    site.run_sql_of(hint)


@way
def every_job_is_paused_with_its_channel(site):
    site.call("pause_channel", "pg_relay.adhoc")
    site.job(late="1 hour")
    site.run_sql_of((yield "paused", "pg_relay.adhoc", "due for 1h"))


@way
def everything_is_paused(site):
    site.call("pause_all", "a migration")
    site.job(late="1 hour")
    site.run_sql_of((yield "paused", "postgres", "a migration"))


@way
def occurrence_is_too_late(site):
    site.job(late="1 hour", max_lateness="1 minute")
    site.run_sql_of((yield "missed", "close", "p_max_lateness"))


@way
def one_off_job_is_too_late(site):
    with site.db.transaction():
        make_due(
            site.db, site.call("schedule_once", "migrate", "now", WORK, max_lateness="1 minute")[0][0], "1 h"
        )
        site.wake()
    site.run_sql_of((yield "missed", "migrate", "p_max_lateness"))


@way
def period_is_left_behind(site):
    site.set_pages(0)
    site.job(spec="1 hour", catch_up=True)
    hint = yield "missed", "close", "period of job .* has failed"
    site.set_pages(1)
    site.run_sql_of(hint)


@way
def no_processor_has_a_webhooks_secret(site):
    receiver = site.cleanup.enter_context(Receiver())
    site.call("register_channel", "chat", "webhook", '{"url": "${CHAT}"}')
    site.event("chat", payload="{}", late="2 minutes")
    hint = yield "unserved", "chat", "no live Processor has"
    (variable,) = re.findall(r"Set (\w+) in a Processor's environment", hint)
    site.cleanup.callback(
        site.start_processor({variable: receiver.url, "PG_RELAY_ALLOW_NETWORK": "127.0.0.1"}).stop
    )
    wait_for(lambda: receiver.requests)
    site.db.execute(WORK)  # The request was the work.


@way
def detached_job_waits_on_a_lock(site):
    pid = site.hold("LOCK ledger")
    site.job(spec="2 seconds", detached=True)
    site.wait_until_blocked()
    age_leases(site.db, "70 s")
    site.run_sql_of((yield "slow", "close", f"1m1.s.* lock held by pid {pid}"))


@way
def job_runs_away(site):
    site.job(sql="SELECT pg_sleep(600)", slow_after="0.1 s", concurrency_key="k")
    site.job("next", concurrency_key="k")
    site.run_sql_of((yield "slow", "close", "has run for"))


@way
def holder_of_a_key_waits_on_a_lock(site):
    pid = site.hold("LOCK other")
    site.job("holder", "TABLE other", concurrency_key="k")
    site.wait_until_blocked()
    site.job(late="2 minutes", concurrency_key="k")
    site.run_sql_of((yield "overdue", "close", f'key is held by .*"holder".* pid {pid}'))


@way
def key_is_held_up_by_a_paused_channel(site):
    site.call("register_channel", "orders", "sql", "SELECT 1")
    site.call("pause_channel", "orders")
    site.event(late="3 minutes", concurrency_key="k")
    site.job(late="2 minutes", concurrency_key="k")
    site.run_sql_of((yield "overdue", "close", 'paused channel "orders"'))


@way
def channel_is_at_its_limit(site):
    action = f"SELECT pg_advisory_xact_lock($1::integer); {WORK}"
    site.hold("SELECT pg_advisory_lock(1)")
    site.call("register_channel", "orders", "sql", action, max_concurrency=1)
    site.event(payload="1")
    site.wait_until_blocked()
    site.event(payload="2", late="6 minutes")
    assert "higher p_max_concurrency" in (yield "backlog", "orders", "p_max_concurrency of 1")
    site.call("register_channel", "orders", "sql", action, max_concurrency=2)
    site.wake()


@way
def batch_waits_on_a_lock(site):
    pid = site.hold("LOCK ledger")
    site.call("register_channel", "batched", "sql", WORK)
    site.event("batched", late="70 s")
    site.run_sql_of((yield "backlog", "batched", f"lock of pid {pid}"))


@way
def lane_is_full(site):
    forget_outages(site.db)
    site.hold("LOCK other")
    site.job("long", "TABLE other", detached=True)
    site.wait_until_blocked()
    site.job(late="2 minutes", detached=True)
    assert "--detached-workers or start another" in (yield "overdue", "close", "no session is free")
    site.cleanup.callback(site.start_processor().stop)


@way
def open_transaction_has_changed_the_job(site):
    site.call("pause_channel", "pg_relay.adhoc")
    site.job(late="2 minutes")
    pid = site.hold("SELECT pgrelay.pause_job('close')")
    site.call("resume_channel", "pg_relay.adhoc")
    site.run_sql_of((yield "overdue", "close", f"lock of pid {pid} .*idle in transaction"))


@way
def open_transaction_changed_the_job_while_it_ran(site):
    gate = site.hold("LOCK ledger")
    site.job(sql="TABLE ledger", spec="1 second")  # It skips the slots that passed while it ran.
    site.wait_until_blocked()
    overrun = "UPDATE pgrelay.queue SET run_at = now() - interval '2 min', payload = %s WHERE run_id > 0"
    site.db.execute(overrun, [WORK])
    pid = site.hold("SELECT pgrelay.pause_job('close')")
    site.db.execute("SELECT pg_terminate_backend(%s)", [gate])
    site.run_sql_of((yield "overdue", "close", f"is over .* locked by pid {pid} .*idle in transaction"))


@way
def repeat_of_an_interrupted_run_waits_for_the_same_lock(site):
    pid = site.hold("LOCK ledger")
    site.job(late="2 hours")
    site.wait_until_blocked()
    site.db.execute("SELECT pg_terminate_backend(worker_pid) FROM pgrelay.lease")
    site.run_sql_of((yield "slow", "close", f"since it was interrupted.* held by pid {pid}"))


@way
def our_queue_is_locked(site):
    site.call("schedule_job", "close", "0.5 seconds", WORK)
    pid = site.hold("LOCK pgrelay.queue")
    site.run_sql_of((yield "cannot_launch", "pgrelay.queue", f"locked by pid {pid}"))


@way
def privilege_is_revoked(site):
    site.call("register_channel", "orders", "sql", WORK, max_retries=5, retry_delay="0.2 s")
    site.db.execute("REVOKE EXECUTE ON FUNCTION pgrelay._run_batch FROM pgrelay")
    site.event()
    site.run_sql_of((yield "cannot_launch", "privileges", "_run_batch"))


@way
def catch_up_job_falls_behind(site):
    site.job(sql=f"SELECT pg_sleep(0.3); {WORK}", spec="1 second", late="2 minutes", catch_up=True)
    wait_for(lambda: value(site.db, "SELECT count(*) FROM done"))
    for _ in range(20):  # During its runs, and between them.
        assert "overdue" in [row.kind for row in problems(site.db)]
    assert "make its runs quicker" in (yield "overdue", "close", "has fallen behind")
    site.call("alter_job", "close", json.dumps({"payload": WORK}))


@way
def catch_up_workflow_falls_behind(site):
    site.hold("LOCK ledger")
    define = """SELECT pgrelay.schedule_workflow(
        'flow', '1 minute', ARRAY[pgrelay.step('only', %s)], p_catch_up := true)"""
    with site.db.transaction():
        make_due(site.db, value(site.db, define, WORK), "3 minutes")
        site.wake()
    site.wait_until_blocked()
    assert "p_max_runs" in (yield "overdue", "flow", "has fallen behind")
    site.end_holders()


def extra_run_is_held_up(site, what):
    forget_outages(site.db)
    site.hold("LOCK other")
    site.job("long", "TABLE other", detached=True)
    site.wait_until_blocked()
    site.call("schedule_job", "close", "1 hour", WORK, detached=True)
    with site.db.transaction():
        if what == "manual run":
            site.call("run_job_now", "close")
        else:
            site.db.execute("SELECT pgrelay.backfill('close', now() - interval '1 hour', now())")
        site.db.execute("UPDATE pgrelay.queue SET run_at = now() - interval '70 s' WHERE job_id > 0")
    hint = yield "overdue", "close", f"A {what} of job .* no session is free"
    assert "start another" in hint
    site.cleanup.callback(site.start_processor().stop)


@way
def manual_run_has_no_worker(site):
    yield from extra_run_is_held_up(site, "manual run")


@way
def backfill_has_no_worker(site):
    yield from extra_run_is_held_up(site, "backfill")


@way
def processor_is_frozen(site):
    site.call("register_channel", "calm", "sql", WORK)
    site.freeze(site.processor)
    site.event("calm", late="70 s")
    assert "Restart that process" in (yield "backlog", "calm", "none has started .* frozen")
    site.processor.kill()
    site.processor = site.start_processor()


@way
def workers_are_frozen(site):
    worker = site.start_worker("icy")
    site.freeze(worker)
    site.event("icy", late="70 s")
    assert "Restart that process" in (yield "backlog", "icy", "none has started .* frozen")
    worker.kill()
    site.start_worker("icy")


@way
def worker_freezes_with_the_only_event(site):
    worker = site.start_worker("held")
    pid = site.hold("LOCK ledger")
    site.event("held")
    wait_for(lambda: value(site.db, "SELECT count(*) FROM pgrelay.lease"))
    site.freeze(worker)
    age_leases(site.db, "70 s")
    assert "Restart that process" in (yield "slow", "held", "frozen")
    worker.kill()
    site.db.execute("SELECT pg_terminate_backend(%s)", [pid])
    site.start_worker("held")


@way
def handlers_hang(site):
    site.start_worker("hung")
    site.hold("LOCK ledger")
    site.event("hung")
    wait_for(lambda: value(site.db, "SELECT count(*) FROM pgrelay.lease"))
    age_leases(site.db, "70 s")
    site.event("hung", late="65 s")
    assert "p_timeout" in (yield "backlog", "hung", "none has started or ended for a minute")
    site.end_holders()


@way
def every_attempt_on_a_channel_fails(site):
    site.set_pages(0)
    site.call("register_channel", "refused", "sql", WORK, max_retries=1000, retry_delay="0.1 s")
    site.event("refused")
    wait_for(lambda: value(site.db, "SELECT count(*) FROM pgrelay.log WHERE channel = 'refused'"))
    assert problems(site.db) == []
    age_log(site.db, "5 minutes")
    yield "failing", "refused", "Every attempt .* 5m0.s: division by zero"
    site.set_pages(1)


@way
def merge_key_always_fails_while_the_others_succeed(site):
    action = "INSERT INTO done SELECT FROM ledger WHERE 1 / greatest(pages, $1::integer) > 0"
    site.call("register_channel", "sync", "sql", action, max_retries=1000, retry_delay="1 hour")
    site.set_pages(0)
    ended = "SELECT count(*) FROM pgrelay.log WHERE channel = 'sync'"
    for count, payload in enumerate("000010", 1):
        site.call("notify", "sync", payload, merge_key=payload)
        wait_for(lambda count=count: value(site.db, ended) == count)
    assert problems(site.db) == []
    age_log(site.db, "1 minute")
    yield "failing", "sync", "merge key .* 5 times in a row.*division by zero"
    site.set_pages(1)
    site.db.execute("TRUNCATE done")
    site.call("notify", "sync", "0", merge_key="0")


@way
def job_is_paused_and_forgotten(site):
    with site.db.transaction():
        site.job()
        site.call("pause_job", "close")
    age = "UPDATE pgrelay._job_change SET changed_at = changed_at - interval '13 hours'"
    site.db.execute(age)
    assert problems(site.db) == []
    site.db.execute(age)
    site.call("purge_log", "0")
    site.run_sql_of((yield "paused", "close", "paused for 1d02h"))


def healthz(site):
    client = HTTPConnection("127.0.0.1", int(re.search(r"HTTP.* port=(\d+)", site.processor.log_text())[1]))
    site.cleanup.callback(client.close)
    client.request("GET", "/healthz")
    return client.getresponse().status


@way
def password_is_changed(site):
    site.db.execute("ALTER ROLE pgrelay PASSWORD 'new'")
    site.end_sessions("pg_relay session")
    site.job()
    hint = yield "cannot_launch", f"pid {site.processor.pid}", "password authentication failed"
    assert ("password" in hint, healthz(site)) == (True, 503)
    site.db.execute("ALTER ROLE pgrelay PASSWORD 'old'")
    wait_for(lambda: healthz(site) == 200, interval=0.2)


@way
def no_connection_is_left(site):
    site.db.execute("ALTER ROLE pgrelay CONNECTION LIMIT 1")
    site.end_sessions("pg_relay session")
    site.job()
    hint = yield "cannot_launch", f"pid {site.processor.pid}", "too many connections"
    assert "free connections" in hint
    site.db.execute("ALTER ROLE pgrelay CONNECTION LIMIT -1")


@way
def server_is_read_only(site):
    site.db.execute("ALTER ROLE pgrelay SET default_transaction_read_only = on")
    site.end_sessions("pg_relay%")
    site.job()
    hint = yield "cannot_launch", f"pid {site.processor.pid}", "read-only"
    assert ("Turn default_transaction_read_only off" in hint, healthz(site)) == (True, 503)
    assert "no_processor" not in [row.kind for row in problems(site.db)]
    site.db.execute("ALTER ROLE pgrelay RESET default_transaction_read_only")


@way
def synchronous_standby_is_gone(site):
    site.db.execute("SET synchronous_commit = local")
    site.db.execute("ALTER SYSTEM SET synchronous_standby_names = 'gone'")
    site.db.execute("SELECT pg_reload_conf()")
    site.call("schedule_job", "close", "0.5 seconds", WORK)
    hint = yield "cannot_launch", "replication", "synchronous standby"
    assert "take it out of synchronous_standby_names" in hint
    site.db.execute("ALTER SYSTEM RESET synchronous_standby_names")
    site.run_sql_of(hint)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with Server() as server:
        rules = "local all all trust\nhost all postgres all trust\nhost all all all scram-sha-256"
        (server.data_dir / "pg_hba.conf").write_text(rules)
        server.restart()
        install(psycopg_client(server.dsn()), "core,workflow")
        site = Site(server, tmp_path_factory.mktemp("site"))
        yield site
        site.processor.kill()
        site.processor.wait()
        site.db.close()


@pytest.fixture
def site(shared_site):
    yield shared_site
    shared_site.reset()


@pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__)
def test_the_cause_is_named_and_its_hint_gets_the_work_done(site, way):
    steps = way(site)
    kind, subject, cause = next(steps)
    seen = []

    def expected_row():
        seen[:] = problems(site.db)
        alike = (row for row in seen if row.kind == kind and row.subject.endswith(subject))
        severity = "warning" if way.__name__ in WARNINGS else "problem"
        return next(
            (row for row in alike if row.severity == severity and re.search(cause, row.message)), None
        )

    row = wait_for(expected_row, timeout=20, message=(kind, seen))
    with suppress(StopIteration):
        steps.send(row.hint)
    wait_for(lambda: value(site.db, "SELECT count(*) FROM done"), message="the work")
    wait_for(lambda: not problems(site.db), message="the row to go")


def test_a_busy_system_has_no_row_even_during_a_long_job_that_is_normal_for_it(site):
    site.job("long", "TABLE other", detached=True)
    wait_for(lambda: value(site.db, "SELECT last_status FROM pgrelay.jobs"))
    site.db.execute(
        "UPDATE pgrelay.log SET started_at = started_at - interval '3 hours' WHERE job_name = 'long'"
    )
    site.hold("LOCK other")
    site.call("run_job_now", "long")
    site.wait_until_blocked()
    age_leases(site.db, "4 hours")
    site.call("register_channel", "orders", "sql", WORK)
    for number in range(10):
        site.job(f"often {number}", spec="0.2 seconds")
    site.db.execute("SELECT pgrelay.notify('orders') FROM generate_series(1, 2000)")
    seen = []
    wait_for(lambda: seen.extend(problems(site.db)) or value(site.db, "SELECT count(*) > 2030 FROM done"))
    site.db.execute("SELECT pgrelay.unschedule_job(name) FROM pgrelay.jobs")
    assert seen == []


def test_a_changed_password_shows_while_open_workers_still_do_the_work(site, request):
    if not request.config.getoption("--thorough"):
        pytest.skip("a Processor tries a new connection only every 30 s; give --thorough")
    site.job(spec="0.5 seconds")
    wait_for(lambda: value(site.db, "SELECT count(*) FROM done"))
    site.db.execute("ALTER ROLE pgrelay PASSWORD 'new'")
    site.cleanup.callback(site.db.execute, "ALTER ROLE pgrelay PASSWORD 'old'")
    wait_for(lambda: [row.kind for row in problems(site.db)] == ["cannot_launch"], interval=0.2)
    site.db.execute("TRUNCATE done")
    wait_for(lambda: value(site.db, "SELECT count(*) FROM done"))
    assert healthz(site) == 503
