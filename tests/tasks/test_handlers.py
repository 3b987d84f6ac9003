"""What a handler is given and what comes of it, through App.drain()."""

import asyncio
import functools
import subprocess
import sys
import threading
from datetime import timedelta
from importlib.resources import files

import psycopg
import pytest

from pg_relay import App, Discard, Event, Retry
from pg_relay.processor.postgres.connecting import Refused
from pg_relay.tasks.loop import DEFAULT_CONCURRENCY
from tests.docs.pages import ROOT
from tests.jobs import call, column, due_job, history, listed, make_due, notify, queue_row, statuses, value
from tests.support import DEADLINE_SECONDS

KINDS = pytest.mark.parametrize("kind", ["def", "async def", "atomic def", "atomic async def"])


@pytest.fixture
def drain(db, worker_dsn):
    """Runs what is due on the channel `chan` with this function, made into a handler of that kind."""
    call(db, "register_channel", "chan", "worker", None, max_retries=1, retry_delay="1 hour")

    def drain(function, kind="def"):
        async def awaited(event):
            return function(event)

        app = App()
        app.handler("chan", atomic="atomic" in kind)(awaited if "async" in kind else function)
        return app.drain(worker_dsn)

    return drain


def raising(error):
    def handler(event):
        raise error

    return handler


def test_a_handler_is_given_events_and_runs_of_jobs(db, drain):
    event = notify(db, "chan", '{"n": "é"}', run_at="2020-01-01 00:00:00.25+05:30")
    job, detached = due_job(db, payload=None, channel="chan"), due_job(db, "d", channel="chan", detached=True)
    given = {}
    assert drain(lambda each: given.update({each.id: each})) == 3
    assert (given[event].json(), given[event].attempt, given[event].job_name) == ({"n": "é"}, 1, None)
    assert (given[job].json(), given[job].job_name, given[job].channel) == (None, "job", "chan")
    for row_id in event, job, detached:
        (audit,) = history(db, row_id)
        assert (audit.status, audit.id) == ("ok", given[row_id].run_id)
        assert audit.scheduled_for == given[row_id].scheduled_for
    assert given[event].period is None and given[job].period[0] < given[job].period[1]
    assert "é" not in repr(given[event])


@KINDS
def test_an_exception_is_an_error_with_its_traceback_and_the_worker_goes_on(db, drain, kind):
    errors = [KeyError("k\0\udc80"), SystemExit(3), KeyboardInterrupt(), asyncio.CancelledError()]
    errors += [StopIteration(), ValueError("x" * 50_000), psycopg.Rollback()]
    events = [notify(db, "chan", str(index)) for index in range(len(errors))]
    assert drain(lambda event: raising(errors[event.json()])(event), kind) == len(errors)
    for event in events:
        assert (statuses(db, event), queue_row(db, event).attempt) == (["error"], 2)
    first = history(db, events[0])[0]
    assert first.message == "KeyError: 'k\\x00\\udc80'"
    assert "test_handlers.py" in first.detail and "raise error" in first.detail
    assert len(history(db, events[5])[0].message) == 10_000


@pytest.mark.parametrize("kind", ["def", "atomic async def"])
def test_retry_uses_up_no_attempt_and_discard_is_final(db, drain, kind):
    event = notify(db, "chan")
    for delay in 600, timedelta(minutes=10), 600.0:
        make_due(db, event)
        drain(raising(Retry(delay)), kind)
        row = queue_row(db, event)
        assert (row.attempt, row.run_at - history(db, event)[-1].finished_at) == (1, timedelta(minutes=10))
    make_due(db, event)
    drain(raising(Discard("no such user")), kind)
    assert statuses(db, event) == ["skipped"] * 3 + ["error"]
    assert len({audit.scheduled_for for audit in history(db, event)}) == 1
    assert db.execute("SELECT state, last_error FROM pgrelay.events").fetchall() == [
        ("failed", "no such user")
    ]


def test_a_job_that_is_postponed_keeps_its_schedule_and_is_counted_once(db, drain):
    recurring = due_job(db, channel="chan")
    once = call(db, "schedule_once", "once", "2020-01-01", channel="chan")[0][0]
    asked = set()

    def asks_once(event):
        if event.id not in asked:
            asked.add(event.id)
            raise Retry(0)

    drain(asks_once)
    for job in recurring, once:
        assert [(audit.status, audit.attempt) for audit in history(db, job)] == [("skipped", 1), ("ok", 1)]
        assert queue_row(db, job).run_count == 1
    assert listed(db).next_run_at > value(db, "SELECT now() + '1 month'")


@pytest.mark.parametrize("seconds", [float("inf"), float("nan"), 1e30])
def test_a_retry_past_the_limit_is_an_error(db, drain, seconds):
    event = notify(db, "chan")
    drain(raising(Retry(seconds)))
    assert "366 days" in history(db, event)[0].message


def test_code_that_was_not_run_does_not_pass_for_success(db, drain):
    async def coroutine(event):
        pass

    def generator(event):
        yield

    for function in functools.wraps(coroutine)(lambda event: coroutine(event)), generator:
        event = notify(db, "chan")
        drain(function)
        assert history(db, event)[0].message.startswith("TypeError: the handler")


def test_an_atomic_handler_commits_with_its_audit_row_or_not_at_all(db, drain, worker_dsn):
    call(db, "register_channel", "later", "worker", None)
    db.execute("""
        CREATE TABLE written (name text, xact xid8);
        CREATE FUNCTION note_transaction() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO public.written VALUES (TG_TABLE_NAME, pg_current_xact_id()); RETURN NULL; END $$""")
    app = App()

    @app.handler("chan", atomic=True)
    def now(event):
        event.connection.execute("INSERT INTO seen VALUES (%s)", [event.payload])
        event.connection.execute("SELECT 1 / %s::integer", [event.payload])

    @app.handler("later", atomic=True)
    async def later(event):
        await event.connection.execute("INSERT INTO seen VALUES (%s)", [event.payload])
        await event.connection.execute("SELECT 1 / %s::integer", [event.payload])

    for channel in app.handlers:
        notify(db, channel, "0"), notify(db, channel, "1")
    for table in "seen", "pgrelay.log":
        db.execute(f"""CREATE TRIGGER noted AFTER INSERT ON {table}
                       FOR EACH ROW EXECUTE FUNCTION note_transaction()""")
    app.drain(worker_dsn)
    together = "SELECT count(DISTINCT name) FROM written GROUP BY xact HAVING bool_or(name = 'seen')"
    assert (column(db, "TABLE seen"), column(db, together)) == (["1", "1"], [2, 2])
    assert column(db, "SELECT sqlstate FROM pgrelay.log WHERE status = 'error'") == ["22012"] * 2


def test_an_atomic_handler_cannot_end_its_transaction_or_leave_anything_behind(db, drain):
    def handler(event):
        assert event.connection.execute("SHOW work_mem").fetchone() != ("77MB",)
        event.connection.execute("SET work_mem = '77MB'; CREATE TEMP TABLE mine ()")
        event.connection.row_factory = psycopg.rows.dict_row
        event.connection.execute(event.payload)

    events = [
        notify(db, "chan", sql, concurrency_key="k") for sql in ("SELECT", "COMMIT", "ROLLBACK", "SELECT")
    ]
    drain(handler, "atomic def")
    ended = "RuntimeError: an atomic handler must not end its transaction"
    assert [history(db, event)[0].message for event in events] == [None, ended, ended, None]


def test_mistakes_are_named(db, worker_dsn, role):
    call(db, "register_channel", "Chan", "worker", None, workers="{pgrelay}")
    call(db, "register_channel", "sql", "sql", "SELECT 1")
    for channel, complaint in [
        ("chan", 'no channel "chan". Did you mean "Chan"'),
        ("Chan", f'role "{role}" may not work on channel "Chan"'),
        ("sql", 'is of type "sql"'),
    ]:
        app = App()
        app.handler(channel)(print)
        with pytest.raises(Refused, match=complaint):
            app.drain(worker_dsn)
    db.execute(f"REVOKE pgrelay_worker FROM {role}")
    with pytest.raises(Refused, match="member of pgrelay_worker"):
        app.drain(worker_dsn)
    with pytest.raises(Refused, match="no handlers"):
        App().drain(worker_dsn)
    with pytest.raises(ValueError, match="has a handler already"):
        app.handler("sql")(print)
    with pytest.raises(TypeError, match="name of its channel"):
        app.handler(print)
    with pytest.raises(AttributeError, match="atomic=True"):
        Event(1).connection.execute("SELECT")


def test_draining_gives_up_if_every_claim_fails(db, drain):
    notify(db, "chan")
    db.execute("ALTER TABLE pgrelay.lease ADD CONSTRAINT refuses_all CHECK (false)")
    with pytest.raises(Refused, match="giving up.*refuses_all"):
        drain(lambda event: None)


def test_the_package_is_typed_and_needs_only_the_standard_library_to_import():
    assert (files("pg_relay") / "py.typed").is_file()
    subprocess.run(
        [sys.executable, "-S", "-c", "from pg_relay import App; App()"], cwd=ROOT / "src", check=True
    )


def test_one_channel_has_all_the_threads(db, drain):
    together = threading.Barrier(DEFAULT_CONCURRENCY, timeout=DEADLINE_SECONDS)
    events = [notify(db, "chan") for _ in range(DEFAULT_CONCURRENCY)]
    drain(lambda event: together.wait())
    assert [statuses(db, event) for event in events] == [["ok"]] * DEFAULT_CONCURRENCY


def test_a_message_key_tells_a_repeat_from_a_retry_that_has_absorbed_a_newer_event(db, drain):
    call(db, "register_channel", "chan", "worker", None, max_retries=5, retry_delay="1 hour")
    event, given = notify(db, "chan", "old", merge_key="k"), []

    def handler(event):
        given.append((event.message_key, event.payload))
        raise ValueError

    for attempt in (1, 2, 3):
        if attempt == 3:
            notify(db, "chan", "new", merge_key="k", run_at="2999-01-01")
        make_due(db, event)
        drain(handler)
    keys, payloads = zip(*given, strict=True)
    assert (keys[0] == keys[1] != keys[2], payloads) == (True, ("old", "old", "new"))
