"""The backend of django.tasks, with real workers. Django's own tests of its backends were the model."""

import json
from datetime import timedelta
from importlib import import_module

import django
import pytest
from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.db import connection, transaction
from django.test import override_settings
from django.utils import timezone
from psycopg.conninfo import make_conninfo

from pg_relay import Discard, TaskFailed
from pg_relay.django import Backend, app
from pg_relay.django.framework import InvalidTask, TaskResultDoesNotExist, signals, task_backends
from tests.faults.test_pgbouncer import PGBOUNCER
from tests.jobs import call, column, value
from tests.orm import counting
from tests.orm.probe import settings as probe
from tests.support import open_connection, wait_for

# Unlike DJANGO_SETTINGS_MODULE, this leaves the process's time zone alone.
settings.configure(
    **{name: getattr(probe, name) for name in dir(probe) if name.isupper()}, LOGGING_CONFIG=None
)
django.setup()
tasks, elsewhere = (import_module(f"tests.orm.probe.{name}") for name in ("tasks", "elsewhere"))


@pytest.fixture(autouse=True)
def orm(app_dsn):
    connection.settings_dict.update(probe.database(app_dsn))
    yield
    connection.close()
    app.database._known_channels.clear()


@pytest.fixture
def work(python, app_dsn, tmp_path):
    def start(*flags, dsn=app_dsn, assume_role=""):
        env = {"PROBE_DSN": dsn, "FOLDER": str(tmp_path), "DJANGO_SETTINGS_MODULE": probe.__name__}
        env["PG_RELAY_DSN"] = f"{app_dsn} user=not_the_projects"  # The Processor's login, to be ignored.
        return python("-m", "django", "pg_relay_work", *flags, env=env | {"PROBE_ROLE": assume_role})

    return start


def finished(result):
    wait_for(lambda: result.refresh() or result.is_finished)
    return result


def total(db):
    return value(db, "SELECT sum(total) FROM counter")


def test_a_result_is_ready_and_then_successful(work):
    sent = [
        tasks.echo.enqueue(1, (2,), é={3: None}),
        async_to_sync(tasks.echo_async.aenqueue)(1, [2], é={"3": None}),
    ]
    for result in sent:
        for seen in result, result.task.get_result(result.id):
            assert (seen.status, seen.attempts, seen.started_at, seen.finished_at) == ("READY", 0, None, None)
            with pytest.raises(ValueError, match="not finished"):
                _ = seen.return_value
    worker = work("--once")
    assert worker.wait() == 0
    for result, task in zip(sent, [tasks.echo, tasks.echo_async], strict=True):
        found = async_to_sync(task.aget_result)(result.id)
        result.refresh()
        assert found == result
        assert (found.task, found.status, found.errors, found.attempts) == (task, "SUCCESSFUL", [], 1)
        assert found.return_value == [found.args, found.kwargs] == [[1, [2]], {"é": {"3": None}}]
        assert found.enqueued_at <= found.started_at == found.last_attempted_at <= found.finished_at
        told = [line.split()[2] for line in worker.log_text().splitlines() if f"signal {result.id} " in line]
        assert told == ["RUNNING", "SUCCESSFUL"]


def test_a_failure_keeps_its_class_and_traceback(work):
    classes = {"value": ValueError, "exit": SystemExit, "module": json.JSONDecodeError, "syntax": SyntaxError}
    sent = {tasks.fail.enqueue(how).id: kind for how, kind in (classes | {"discard": Discard}).items()}
    unfit, retried = tasks.fail.enqueue("result"), tasks.third_time.enqueue()
    worker = work()
    for id, kind in sent.items():
        result = finished(tasks.fail.get_result(id))
        (error,) = result.errors
        assert (result.status, error.exception_class, len(result.args)) == ("FAILED", kind, 1)
        assert "in fail" in error.traceback and "it failed" in error.traceback.splitlines()[-1]
        assert result.started_at <= result.finished_at
        assert f"signal {id} FAILED 1" in worker.log_text()
    assert finished(unfit).errors[0].exception_class is TypeError
    assert finished(retried).return_value == [retried.id, "RUNNING", 2]
    assert (retried.attempts, [error.exception_class for error in retried.errors]) == (3, [KeyError] * 2)
    assert retried.started_at < retried.last_attempted_at


def test_enqueueing_is_part_of_the_orms_transaction(db):
    heard = []
    signals.task_enqueued.connect(
        hear := lambda sender, task_result, **_: heard.append((sender, task_result))
    )
    with transaction.atomic():
        undone = tasks.echo.enqueue()
        tasks.echo.enqueue()
        tasks.typed.send(1)
        transaction.set_rollback(True)
    with transaction.atomic():
        kept = tasks.echo.enqueue()
        assert column(db, "SELECT id FROM pgrelay.events") == []
    signals.task_enqueued.disconnect(hear)
    assert column(db, "SELECT id::text FROM pgrelay.events") == [kept.id]
    assert heard[-1] == (Backend, kept)
    with pytest.raises(TaskResultDoesNotExist):
        undone.refresh()


def test_what_cannot_be_queued_or_found_is_refused(db):
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(timezone.now())
    with pytest.raises(InvalidTask, match="has a max_concurrency"):
        tasks.limited.using(priority=1).enqueue()
    assert column(db, "SELECT id FROM pgrelay.events") == []
    for id in "", "abc", "-1", "9" * 30, "123456", str(tasks.typed.send(1).id):
        with pytest.raises(TaskResultDoesNotExist):
            task_backends["default"].get_result(id)
    with pytest.raises(Exception, match="Task does not match"):
        tasks.add.get_result(tasks.echo.enqueue().id)
    misspelt = {"default": probe.TASKS["default"] | {"OPTIONS": {"retrys": 1}}}
    with override_settings(TASKS=misspelt), pytest.raises(SystemCheckError, match="no option 'retrys'"):
        call_command("check")


@pytest.mark.parametrize("use_tz", [True, False])
def test_run_after_defers_and_a_cancel_is_a_failure(db, use_tz):
    with override_settings(USE_TZ=use_tz):
        at = timezone.localtime() if use_tz else timezone.make_naive(value(db, "SELECT now()"))
        result = tasks.echo.using(run_after=at + timedelta(hours=1)).enqueue()
        assert tasks.echo.get_result(result.id).task.run_after == at + timedelta(hours=1)
        assert value(db, "SELECT run_at - now() BETWEEN '59 min' AND '61 min' FROM pgrelay.events")
        call(db, "cancel", int(result.id))
        assert (finished(result).status, result.errors[0].exception_class) == ("FAILED", TaskFailed)


def test_a_higher_priority_runs_sooner(work):
    sent = [tasks.echo.using(priority=priority).enqueue() for priority in (-100, 0, 7, 100)]
    assert work("--once", "--concurrency", "1").wait() == 0
    found = sorted((tasks.echo.get_result(result.id) for result in sent), key=lambda each: each.started_at)
    assert [result.task.priority for result in found] == [100, 7, 0, -100]


def test_a_worker_keeps_to_its_queues_and_finds_new_channels(work):
    ordinary = tasks.echo.enqueue()
    worker = work("--queues", "emails")
    wait_for(lambda: "connected" in worker.log_text())
    assert finished(elsewhere.hidden.using(queue_name="emails").enqueue()).return_value == "found"
    assert tasks.echo.get_result(ordinary.id).status == "READY"
    mistyped = work("--queues", "email")
    assert (mistyped.wait(), "'email' is not in the QUEUES" in mistyped.log_text()) == (1, True)


def test_another_roles_channel_is_not_taken_for_a_task(db, dsn, role, work):
    db.execute(f"CREATE ROLE other_{role} LOGIN IN ROLE pgrelay_user, pgrelay_worker")
    name = f"{tasks.add.module_path}@default:5"
    with open_connection(make_conninfo(dsn, user=f"other_{role}")) as other:
        call(other, "register_channel", name, "worker", None, senders=[role], workers=[role])
        call(other, "notify", name, "{}")
    assert (work("--once").wait(), total(db)) == (0, 0)


def test_the_worker_acts_as_the_role_that_the_orm_assumes(db, dsn, role, work):
    db.execute(f"CREATE ROLE login_{role} LOGIN NOINHERIT IN ROLE {role}")
    result = tasks.increment.enqueue(1)
    assert work("--once", dsn=make_conninfo(dsn, user=f"login_{role}"), assume_role=role).wait() == 0
    assert (finished(result).status, total(db)) == ("SUCCESSFUL", 1)


def test_large_arguments_do_not_fail_finished_work(work):
    result = tasks.echo.enqueue("x" * 600_000)
    assert work("--once").wait() == 0
    assert finished(result).return_value == [["x" * 600_000], {}]


@pytest.mark.sandbox
def test_a_restart_of_the_server_fails_no_task(server, work, connect):
    def run_one_of_each():
        sent = [task.enqueue() for task in (tasks.add, tasks.add_async)]
        sent += [task.enqueue(1) for task in (tasks.increment, tasks.increment_async)]
        assert [(finished(result).status, result.errors) for result in sent] == [("SUCCESSFUL", [])] * 4

    work("--concurrency", "1")
    run_one_of_each()
    server.restart()
    connection.close()
    run_one_of_each()
    assert total(connect()) == 8


@pytest.mark.parametrize(
    "pooled",
    [
        False,
        pytest.param(
            True,
            marks=[
                pytest.mark.sandbox,
                pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed"),
            ],
        ),
    ],
)
def test_atomic_increments_add_up(db, work, app_dsn, role, pooled, request):
    with transaction.atomic():
        for n in range(counting.COUNT):
            (tasks.increment_async if n % 2 else tasks.increment).enqueue(n)
    orm_dsn = (
        make_conninfo(request.getfixturevalue("pgbouncer")("transaction"), user=role) if pooled else app_dsn
    )
    counting.check_adds_up(db, lambda: work("--dsn", app_dsn, dsn=orm_dsn))


def test_an_atomic_task_that_does_not_succeed_writes_nothing(db, work):
    late = [
        tasks.add_and.enqueue("hang in SQL"),
        tasks.add_and.enqueue("finish late"),
        tasks.add_and_hang.enqueue(),
    ]
    undone = tasks.add_and.enqueue("roll back")
    failing = [tasks.typed.send(0), async_to_sync(tasks.typed_async.asend)(0)]
    work("--concurrency", "1")
    for result in late:
        (error,) = finished(result).errors
        assert (error.exception_class, "timed out" in error.traceback) == (TaskFailed, True)
    assert "rolled its transaction back" in finished(undone).errors[0].traceback
    for handle in failing:
        with pytest.raises(TaskFailed, match="ZeroDivisionError"):
            handle.result(60)
    assert total(db) == 0

    assert finished(tasks.add_and.enqueue("fail after the commit")).return_value == "100% 'done' :é\\"
    assert [task.send(5).result(60) for task in (tasks.typed, tasks.typed_async)] == [2, 2]
    assert (finished(tasks.increment.enqueue(7)).attempts, total(db)) == (2, 12)


def test_a_tests_queue_runs_tasks_in_the_tests_transaction(db):
    with transaction.atomic(), app.testing() as queue:
        sent = [tasks.add.enqueue(), tasks.add_async.enqueue(), tasks.increment_async.enqueue(3)]
        handle = tasks.typed_async.send(5)
        assert queue.drain() == 4
        tasks.typed.send(2)
        assert async_to_sync(queue.adrain)() == 1
        assert [finished(result).return_value for result in sent] == [1, 1, None]
        assert (handle.result(), tasks.counter().get().total) == (2, 10)
        transaction.set_rollback(True)
    assert (total(db), value(db, "SELECT count(*) FROM pgrelay.queue")) == (0, 0)
