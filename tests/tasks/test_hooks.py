"""What surrounds a run: middleware, the lifespan, its context, the log, Sentry and OpenTelemetry."""

import asyncio
import json
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

import pytest

from pg_relay import App, Discard
from tests.docs.pages import ROOT
from tests.jobs import call, column, history, notify, results, statuses

KINDS = pytest.mark.parametrize("kind", ["def", "async def", "atomic def", "atomic async def"])


@pytest.fixture
def chan(db):
    call(db, "register_channel", "chan", "worker", None, max_retries=1, retry_delay="1 hour")


def handle(app, function, kind):
    async def awaited(event):
        return function(event)

    app.handler("chan", atomic="atomic" in kind)(awaited if "async" in kind else function)


@KINDS
def test_middleware_wraps_every_run_inside_the_lifespan(db, chan, worker_dsn, kind):
    steps, threads = [], set()

    @asynccontextmanager
    async def lifespan(given):
        steps.append(given is app and "opened")
        yield
        steps.append("closed")

    app = App(lifespan=lifespan)

    def named(name):
        def middleware(event):
            threads.add(threading.current_thread())
            steps.append(f"{name} {event.payload}")
            yield
            steps.append(f"/{name}")

        return middleware

    app.middleware(named("first")), app.middleware(named("second"))

    @app.middleware
    async def on_the_loop(event):
        steps.append("async")
        yield
        steps.append("/async")

    handle(app, lambda event: threads.add(threading.current_thread()) or steps.append("run"), kind)
    event = notify(db, "chan", "p")
    app.drain(worker_dsn)
    assert ", ".join(steps) == "opened, async, first p, second p, run, /second, /first, /async, closed"
    assert (len(threads), statuses(db, event)) == (1, ["ok"])


@KINDS
def test_middleware_can_change_a_failure_but_not_hide_it(db, chan, worker_dsn, kind):
    app = App()

    @app.middleware
    async def swallows(event):
        with suppress(Exception):
            yield

    @app.middleware
    def translates(event):
        try:
            yield
        except ZeroDivisionError:
            raise Discard("hopeless") from None
        except ValueError:
            pass

    handle(app, lambda event: 1 / int(event.payload), kind)
    events = [notify(db, "chan", payload) for payload in ("0", "x")]
    app.drain(worker_dsn)
    assert [history(db, event)[0].message.split(":")[0] for event in events] == ["hopeless", "ValueError"]


def test_a_middleware_or_lifespan_that_does_not_yield_is_named(worker_dsn):
    with pytest.raises(TypeError, match="must yield once"):
        App().middleware(lambda event: None)
    with pytest.raises(TypeError, match="must yield once"):
        App(lifespan=lambda app: None).drain(worker_dsn)


@KINDS
def test_each_run_has_a_fresh_copy_of_the_lifespans_context(db, chan, worker_dsn, kind):
    tenant, seen = ContextVar("tenant"), []

    def lifespan(app):
        tenant.set("nobody")
        yield

    app = App(lifespan=lifespan)
    handle(app, lambda event: seen.append(tenant.set(event.payload).old_value), kind)
    for payload in "abc":
        notify(db, "chan", payload, concurrency_key="one after another")
    app.drain(worker_dsn)
    assert seen == ["nobody"] * 3


@pytest.mark.parametrize("atomic", [False, True])
def test_a_run_is_not_over_before_the_thread_that_it_gave_up_on(db, chan, worker_dsn, atomic):
    app, audited = App(), []

    def slow():
        time.sleep(0.5)
        audited.extend(column(db, "SELECT status FROM pgrelay.log") or ["not yet"])

    @app.handler("chan", atomic=atomic)
    async def impatient(event):
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(slow), 0.1)

    event = notify(db, "chan")
    app.drain(worker_dsn)
    assert (audited, statuses(db, event)) == (["not yet"], ["ok"])


def test_a_failure_is_logged_with_its_traceback_and_without_its_payload(db, work):
    notify(db, "escape", "exit")
    worker = work("--once", "--log-format", "json")
    assert worker.wait() == 0
    (failed,) = [line for line in map(json.loads, worker.log_text().splitlines()) if line["level"] == "error"]
    assert "in raises_out_of_the_loop" in failed.pop("traceback")
    assert (failed["message"], failed["channel"]) == ("a handler failed", "escape")
    assert "exit" not in json.dumps(failed)


def test_sentry_and_the_apps_own_log_see_each_failure_and_the_lifespan_always_closes(
    db, work, folder, tmp_path
):
    call(db, "register_channel", "hang_sync", "worker", None, timeout="0.2 s")
    failing = [notify(db, channel, "s3cret") for channel in ("sync", "sync", "async")]
    notify(db, "sync", "later")
    worker = work("--concurrency", 1, target="observed:app")
    for event in failing:
        results(db, event)
    results(db, notify(db, "hang_sync"))
    folder.reached("opened", 2)
    assert worker.stop() == 0
    assert folder.notes("closed") == folder.notes("opened")

    *failures, hung = map(json.loads, (tmp_path / "sentry").read_text().splitlines())
    assert [each["exception"]["values"][-1]["type"] for each in failures] == ["LookupError"] * 3
    own_tags = sorted([tag for tag in each["tags"] if tag.startswith("event")] for each in failures)
    assert own_tags == [[f"event{event}"] for event in failing]
    assert hung["exception"]["values"][-1]["type"] == "TimeoutError"
    log = worker.log_text()
    assert log.count("OWN ERROR a handler failed run_id=") == log.count("LookupError: no such order") == 3
    assert "connected" not in log and "s3cret" not in log


def test_a_trace_goes_from_sender_to_task(db, chan, dsn):
    for payload in '{"$context": 7}', '["$context"]', "$context", '{"$context": {"traceparent": 7}}':
        notify(db, "chan", payload)
    program = [sys.executable, "-m", "tests.tasks.traced", dsn]
    spans = json.loads(subprocess.run(program, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    request, run, inner = (
        next(span for span in spans if span["name"] == name)
        for name in ("request", "process invert", "divide")
    )
    assert [run["parent_id"], inner["parent_id"]] == [span["context"]["span_id"] for span in (request, run)]
    assert inner["context"]["trace_id"] == request["context"]["trace_id"]
    assert run["status"] == {"status_code": "ERROR", "description": "ZeroDivisionError"}
    assert [span["parent_id"] for span in spans if span["name"] == "process chan"] == [None] * 4
    assert column(db, "SELECT status FROM pgrelay.log WHERE channel = 'chan'") == ["ok"] * 4


def test_the_package_and_the_processor_load_no_optional_library():
    program = """import sys, pg_relay, pg_relay.cli.run, pg_relay.cli.work
print(*{name.split(".")[0] for name in sys.modules})"""
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"sentry_sdk", "opentelemetry", "django", "sqlalchemy", "pydantic"} & set(loaded.split())
