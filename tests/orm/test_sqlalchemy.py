"""Atomic tasks that are given a SQLAlchemy session."""

import pytest
from sqlalchemy.orm import Session, sessionmaker

from pg_relay import TaskFailed
from pg_relay.tasks.sqlalchemy import SessionApp
from tests.jobs import value
from tests.orm import alchemy, counting
from tests.support import open_connection

KINDS = {
    "app": (alchemy.increment, alchemy.hang),
    "async_app": (alchemy.increment_async, alchemy.hang_async),
}


@pytest.fixture
def work(python, app_dsn, tmp_path, name):
    with open_connection(app_dsn) as connection:
        getattr(alchemy, name).register(connection)
    env = {"PROBE_DSN": app_dsn, "PG_RELAY_DSN": app_dsn, "FOLDER": str(tmp_path)}
    return lambda: python("-m", "pg_relay", "work", f"{alchemy.__name__}:{name}", env=env)


@pytest.mark.parametrize("name", KINDS)
def test_atomic_increments_add_up(db, connect, role, work, name):
    KINDS[name][0].using(connect(role)).send_many((n,) for n in range(counting.COUNT))
    counting.check_adds_up(db, work)


@pytest.mark.sandbox
@pytest.mark.parametrize("name", KINDS)
def test_a_timeout_writes_nothing_and_a_restart_fails_no_task(server, connect, role, work, name):
    increment, hang = KINDS[name]
    work()
    with pytest.raises(TaskFailed, match="timed out"):
        hang.using(connect(role)).send().result(60)
    assert increment.using(connect(role)).send(1).result(60) == "100% :done"
    server.restart()
    handle = increment.using(connect(role)).send(2)
    assert (handle.result(60), handle.state().errors) == ("100% :done", [])
    assert value(connect(), "SELECT sum(total) FROM counter") == 2


def test_an_atomic_task_must_be_of_its_sessions_kind():
    async def mismatched(session: Session) -> None: ...

    with pytest.raises(TypeError, match="with a sessionmaker it must be def"):
        SessionApp(sessionmaker()).task(mismatched, atomic=True)
