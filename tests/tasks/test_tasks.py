"""Tasks, from send() to result(), as a role that is no admin."""

import asyncio
import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import asyncpg
import psycopg
import psycopg.rows
import pytest
import sqlalchemy
from pydantic import BaseModel, Field, SecretStr
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from pg_relay import App, TaskFailed, current_event
from tests.faults.test_pgbouncer import PGBOUNCER, pgbouncer  # noqa: F401
from tests.jobs import call, column, history, make_due, notify, queue_row, statuses, value
from tests.support import DEADLINE_SECONDS, wait_for

AWKWARD = "é 😀 'quote' \\ %s :p1 {0} $1 \n \u2028 \0"


class Line(BaseModel):
    unit_price: Decimal = Field(alias="unitPrice")


@dataclass
class Receipt:
    lines: list[Line]
    at: datetime
    scan: bytes


@pytest.fixture
def app():
    return App()


@pytest.fixture
def add(app, own):
    @app.task(retries=1, retry_delay=3600)
    def add(a: int, b: Decimal = Decimal(1)) -> Decimal:
        if a < 0:
            raise ValueError("negative")
        return a + b

    app.register(own)
    return add


def waiting(db):
    return value(db, "SELECT count(*) FROM pgrelay.queue")


@pytest.mark.parametrize("kind", ["def", "async def", "atomic def", "atomic async def"])
def test_arguments_and_results_arrive_as_they_were_sent(app, own, owner_dsn, kind):
    def echo(receipt: Receipt, *, note: str) -> tuple[Receipt, str, int]:
        return receipt, note, current_event().id

    async def async_echo(receipt: Receipt, *, note: str) -> tuple[Receipt, str, int]:
        return echo(receipt, note=note)

    task = app.task(async_echo if "async" in kind else echo, atomic="atomic" in kind)
    app.register(own)
    receipt = Receipt([Line(unitPrice="1.50")], datetime.now(timezone.utc), b"\xff\x00")
    handle = task.using(own).send(receipt, note=AWKWARD)
    assert app.drain(owner_dsn) == 1
    assert handle.result(timeout=0) == (receipt, AWKWARD, handle.id)


def test_an_atomic_task_takes_its_connection_first_and_can_send_on_it(db, app, add, own, owner_dsn):
    @app.task(atomic=True)
    def fan_out(connection: psycopg.Connection, a: int) -> int:
        handle = add.using(connection).send(a)
        assert a != 13
        return handle.id

    app.register(own)
    good, _ = fan_out.using(own).send_many([(1,), {"a": 13}])
    assert app.drain(owner_dsn) == 3
    assert add.using(own).handle(good.result()).result() == 2


@pytest.mark.parametrize(
    ("args", "kwargs", "says"),
    [
        (["x"], {}, 'argument "a": Input should be a valid integer'),
        ([1.5], {}, 'argument "a"'),
        ([], {}, 'argument "a": it is missing'),
        ([1], {"c": 1}, 'argument "c": there is no such argument'),
        ([1], {"a": 1}, 'argument "a": it is given twice'),
        ([1, 2, 3], {}, "takes 2 positional arguments, and got 3"),
    ],
)
def test_a_wrong_argument_fails_at_send(db, add, own, args, kwargs, says):
    with pytest.raises(TypeError, match=says):
        add.using(own).send(*args, **kwargs)
    with pytest.raises(TypeError, match='argument "a"'):
        add.using(own).send_many([(1,), ("x",)])
    assert waiting(db) == 0


def test_what_json_would_change_is_refused(app):
    @app.task
    def loose(anything=None, secret: SecretStr | None = None, numbers: list[float] = ()):
        return anything

    with app.testing() as queue:
        for name, bad in [("anything", Decimal(1)), ("anything", object()), ("secret", SecretStr("x"))]:
            with pytest.raises(TypeError, match=f'argument "{name}"'):
                loose.send(**{name: bad})
        with pytest.raises(TypeError, match='argument "anything"'):
            loose.send(math.nan)
        loose.send({"a": [1, None]}, numbers=[math.nan, math.inf])
    (sent,) = queue.sent
    assert repr(sent.arguments) == "{'anything': {'a': [1, None]}, 'numbers': [nan, inf]}"


@pytest.mark.parametrize(
    ("payload", "says"),
    [
        ('{"a": "hunter2"}', 'argument "a"'),
        ('{"a": 1, "bb": "hunter2"}', 'argument "bb"'),
        (None, 'argument "a": it is missing'),
        ("hunter2", "not a JSON object"),
    ],
)
def test_a_payload_that_does_not_fit_fails_once_and_for_good(db, app, add, own, owner_dsn, payload, says):
    bad, good = notify(own, "add", payload), notify(own, "add", '{"a": 2, "b": 0.5}')
    app.drain(owner_dsn)
    (audit,) = history(db, bad)
    assert says in audit.message and "hunter2" not in audit.message + audit.detail
    assert queue_row(db, bad).resolution == "failed"
    assert add.using(own).handle(good).result() == Decimal("2.5")


def test_a_result_that_does_not_fit_is_not_retried(db, app, own, owner_dsn):
    @app.task(retries=5, retry_delay=0)
    def text(size: int) -> str:
        return "x" * size if size else None

    app.register(own)
    wrong, huge = text.using(own).send_many([(0,), (2**20,)])
    assert app.drain(owner_dsn) == 2
    for handle, says in (wrong, "does not fit its annotation"), (huge, "the limit is 1 MiB"):
        with pytest.raises(TaskFailed, match=says):
            handle.result()


def test_options_reach_the_row(db, add, own):
    soon = datetime.now(timezone.utc) + timedelta(days=1)
    sender = add.using(own).options(delay=3600, key=AWKWARD[:-1]).options(merge_key="m", expire_at=soon)
    for handle in sender.send(1), *sender.send_many([(1,), (2,)]):
        row = queue_row(db, handle.id)
        assert (row.concurrency_key, row.merge_key, row.expire_at) == (AWKWARD[:-1], "m", soon)
        assert round((row.run_at - row.created_at).total_seconds()) == 3600
    assert queue_row(db, add.using(own).options(run_at=soon).send(1).id).run_at == soon
    assert add.using(own).send_many([]) == []
    with pytest.raises(ValueError, match="no time zone"):
        add.options(run_at=datetime.now())
    with pytest.raises(TypeError, match="using"):
        add.send(1)


def test_result_raises_when_none_will_come(db, app, add, own, owner_dsn, connect, new_role):
    sender = add.using(own)
    failed, cancelled, purged = sender.send_many([(-1,), (1,), (1,)])
    first, merged = sender.options(merge_key="m").send_many([(1,), (2,)])
    expired = sender.options(expire_at=datetime.now(timezone.utc) - timedelta(seconds=1)).send(1)
    assert cancelled.cancel() and not cancelled.cancel()
    assert expired.state().status == "expired"
    app.drain(owner_dsn)
    with pytest.raises(TimeoutError, match="still waiting"):
        failed.result(timeout=0.02)
    make_due(db, failed.id)
    app.drain(owner_dsn)
    db.execute("DELETE FROM pgrelay.log WHERE queue_id = %s", [purged.id])
    others = add.using(connect(new_role())).handle(first.id)
    endings = {failed: "failed: ValueError: negative", cancelled: "was cancelled", expired: "expired"}
    for handle, says in (endings | dict.fromkeys([purged, merged, others], "is gone")).items():
        with pytest.raises(TaskFailed, match=says):
            handle.result(timeout=DEADLINE_SECONDS)
    assert first.result() == 3
    assert (failed.state().attempts, len(failed.state().errors)) == (2, 2)


def test_result_does_not_wait_for_what_its_transaction_hides(add, own):
    with own.transaction(), own.transaction(), pytest.raises(RuntimeError, match="has committed"):
        add.using(own).send(1).result(timeout=DEADLINE_SECONDS)
    handle = add.using(own).send(1)
    own.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    with own.transaction(), pytest.raises(RuntimeError, match="isolation level"):
        handle.result(timeout=DEADLINE_SECONDS)


@pytest.mark.parametrize("atomic", [False, True])
def test_cancel_stops_a_running_task_and_leaves_one_audit_row(db, app, own, owner_dsn, atomic):
    started = threading.Event()

    @app.task(retries=3, retry_delay=0, atomic=atomic)
    async def sleep() -> None:
        started.set()
        await asyncio.sleep(DEADLINE_SECONDS)

    app.register(own)
    handle = sleep.using(own).send()
    with ThreadPoolExecutor() as pool:
        pool.submit(app.drain, owner_dsn)
        assert started.wait(DEADLINE_SECONDS) and handle.state().status == "running"
        assert handle.cancel()
        with pytest.raises(TaskFailed, match="was cancelled"):
            handle.result()
    app.drain(owner_dsn)
    assert statuses(db, handle.id) == ["cancelled"]


def test_psycopg_sends_in_its_transaction_and_waits_outside_one(db, app, add, owner_dsn):
    factories = {"row_factory": psycopg.rows.dict_row, "cursor_factory": psycopg.RawCursor}
    with psycopg.connect(owner_dsn, **factories) as connection, ThreadPoolExecutor() as pool:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        add.using(connection).send(1)
        connection.rollback()
        assert waiting(db) == 0
        handle = add.using(connection).options(delay=0.1).send(1)
        connection.commit()
        pool.submit(wait_for, lambda: app.drain(owner_dsn))
        assert handle.result(timeout=DEADLINE_SECONDS) == 2
        assert connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE


@pytest.mark.parametrize("kind", ["connection", "session"])
def test_sqlalchemy_sends_in_its_transaction(db, app, add, owner_dsn, kind):
    engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(owner_dsn))
    with Session(engine) if kind == "session" else engine.connect() as connection:
        add.using(connection).send(1)
        connection.rollback()
        handles = add.using(connection).options(key="k").send_many([(1,), (2,)])
        connection.commit()
        assert app.drain(owner_dsn) == 2
        assert [handle.result() for handle in handles] == [2, 3] and not connection.in_transaction()
    engine.dispose()


@pytest.mark.parametrize("kind", ["psycopg", "asyncpg", "sqlalchemy"])
def test_the_asynchronous_forms(db, app, add, owner, owner_dsn, kind):
    def open_asyncpg():
        return asyncpg.connect(host=db.info.host, port=db.info.port, database=db.info.dbname, user=owner)

    async def use(connection, transaction):
        sender = add.using(connection).options(key="k", delay=0)
        with pytest.raises(ZeroDivisionError):
            async with transaction():
                await sender.asend(1)
                raise ZeroDivisionError
        async with transaction():
            await app.aregister(connection)
            handles = [await sender.asend(1), *await sender.asend_many([(2,), (3,)])]
            assert await handles.pop().acancel()
        with pytest.raises(TypeError, match="asend"):
            sender.send(1)
        assert await asyncio.to_thread(app.drain, owner_dsn) == 2
        assert [await handle.aresult() for handle in handles] == [2, 3]
        await connection.close()

    async def main():
        if kind == "sqlalchemy":
            engine = create_async_engine("postgresql+asyncpg://", async_creator=open_asyncpg)
            session = AsyncSession(engine)
            await use(session, session.begin)
            await engine.dispose()
        else:
            opened = await (
                open_asyncpg() if kind == "asyncpg" else psycopg.AsyncConnection.connect(owner_dsn)
            )
            await use(opened, opened.transaction)

    asyncio.run(main())


@pytest.mark.sandbox
@pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")
def test_sending_works_through_a_pooler(db, dsn, app, pgbouncer):  # noqa: F811
    @app.task
    def double(a: int) -> int:
        return 2 * a

    pooled = pgbouncer("transaction", "options")
    with psycopg.connect(pooled, autocommit=True) as one, psycopg.connect(pooled, autocommit=True) as other:
        app.register(one)
        handles = [double.using(each).send(a) for a in range(10) for each in (one, other)]
        assert column(one, "SELECT name FROM pg_prepared_statements") == []
        app.drain(dsn)
        assert sum(handle.result() for handle in handles) == 180


@pytest.mark.parametrize("atomic", [False, True])
def test_a_result_of_none_is_kept_on_a_channel_that_logs_only_errors(db, app, own, owner_dsn, atomic):
    @app.task(atomic=atomic)
    def quiet() -> None: ...

    call(db, "register_channel", "quiet", "worker", None, log="errors")
    handle = quiet.using(own).send()
    app.drain(owner_dsn)
    assert value(db, "SELECT log FROM pgrelay.channels WHERE name = 'quiet'") == "errors"
    assert handle.result(timeout=0) is None


def test_a_monitor_sees_no_result(db, app, own, owner_dsn, connect, new_role):
    @app.periodic("0 0 1 1 *")
    def secret() -> str:
        return "hunter2"

    app.register(own)
    handle = secret.using(own).send()
    call(own, "run_job_now", "secret")
    app.drain(owner_dsn)
    assert column(own, "SELECT output FROM pgrelay.log") == ['"hunter2"'] * 2
    monitor = connect(new_role("pgrelay_monitor, pgrelay_user"))
    readable = column(
        monitor,
        """SELECT oid::regclass::text FROM pg_class WHERE relnamespace = 'pgrelay'::regnamespace
           AND relkind IN ('r', 'v') AND has_table_privilege(oid, 'SELECT')""",
    )
    assert "pgrelay.runs" in readable
    assert "hunter2" not in str([column(monitor, f"SELECT t::text FROM {name} AS t") for name in readable])
    assert secret.using(monitor).handle(handle.id).state().output is None


@pytest.mark.parametrize("atomic", [False, True])
def test_a_result_is_a_steps_output(db, app, own, owner_dsn, processor, atomic):
    @app.task(atomic=atomic)
    def measure(text: str) -> dict[str, str]:
        return {"text": text}

    app.register(own)
    for name, text in ("good", "é"), ("bad", "\0"):
        step = "pgrelay.step('s', %s, p_channel := 'measure')"
        own.execute(
            f"SELECT pgrelay.schedule_workflow(%s, 'manual', ARRAY[{step}])",
            [name, json.dumps({"text": text})],
        )
        call(own, "start_workflow", name)
    processor()
    wait_for(lambda: app.drain(owner_dsn) >= 0 and waiting(db) == 2)
    steps = own.execute(
        "SELECT status, output, message FROM pgrelay.workflow_steps ORDER BY output"
    ).fetchall()
    assert steps[0][:2] == ("ok", {"text": "é"})
    assert "cannot be kept" in steps[1].message


def test_testing_needs_no_database(app):
    @app.task
    async def inner(total: Decimal) -> Decimal:
        return 1 / total

    @app.task(atomic=True)
    def outer(connection, total: Decimal) -> int:
        connection.append(threading.current_thread())
        return inner.using(connection).options(delay=60).send(total).id

    threads = []
    with app.testing(threads) as queue:
        app.register()
        handle, cancelled = outer.send_many([("0.5",), (1,)])
        assert cancelled.cancel()
        assert (queue.sent[0].task, queue.sent[0].arguments) == (outer, {"total": Decimal("0.5")})
        with pytest.raises(RuntimeError, match="drain"):
            handle.result()
        assert queue.drain() == 2 and threads == [threading.current_thread()]
        assert inner.handle(handle.result()).result() == 2
        assert queue.sent[-1].options.delay == timedelta(seconds=60)
        failing = inner.send(0)
        with pytest.raises(ZeroDivisionError):
            asyncio.run(queue.adrain())
        with pytest.raises(TaskFailed):
            failing.result()
    with pytest.raises(TypeError, match="no connection"):
        inner.send(1)


def test_a_wrong_declaration_says_what_is_wrong(app, own):
    def takes_all(*things): ...
    def takes_connection(connection: psycopg.Connection): ...
    def needs(a: int): ...

    with pytest.raises(TypeError, match='no option "max_retries"'):
        app.task(max_retries=1)(needs)
    for declare, says in [
        (lambda app: app.task(takes_all), r"cannot take \*things"),
        (lambda app: app.task(takes_connection), "needs atomic=True"),
        (lambda app: app.periodic("1 hour")(needs), '"a" needs a default'),
        (lambda app: app.task(needs, retries=-1), "p_max_retries -1 is out of range"),
    ]:
        declare(each := App())
        with pytest.raises((TypeError, psycopg.Error), match=says):
            each.register(own)
