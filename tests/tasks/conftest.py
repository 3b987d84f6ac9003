import uuid
from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo

from tests.jobs import call
from tests.support import Processor
from tests.tasks import tasks
from tests.tasks.folder import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def role(db):
    name = f"worker_{uuid.uuid4().hex[:8]}"
    db.execute(f"CREATE ROLE {name} LOGIN IN ROLE pgrelay_worker")
    return name


@pytest.fixture
def worker_dsn(db, dsn, role):
    """Of a role that is a worker and no more. It may write to the table `seen`."""
    db.execute("SET pgrelay.wake = on; CREATE TABLE seen (what text); GRANT ALL ON seen TO PUBLIC")
    return make_conninfo(dsn, user=role)


@pytest.fixture
def work(db, worker_dsn, tmp_path):
    """Starts `pg_relay work` on tasks.py, whose channels are registered."""
    for channel in tasks.app.handlers:
        call(db, "register_channel", channel, "worker", None)
    started = []

    def start(*flags, target="tasks:app", dsn=worker_dsn):
        env = {"PYTHONPATH": str(Path(__file__).parent), "FOLDER": str(tmp_path)}
        log = tmp_path / f"worker-{len(started)}.log"
        started.append(Processor(dsn, [target, *flags], env, log, command="work"))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        print(f"--- worker {process.pid}\n{process.log_text()[-20_000:]}")


@pytest.fixture
def new_role(db):
    def make(groups="pgrelay_user, pgrelay_worker"):
        name = f"app_{uuid.uuid4().hex[:8]}"
        db.execute(f"CREATE ROLE {name} LOGIN IN ROLE {groups}")
        return name

    return make


@pytest.fixture
def owner(new_role):
    """An app's role: a user and a worker, and no admin."""
    return new_role()


@pytest.fixture
def owner_dsn(dsn, owner):
    return make_conninfo(dsn, user=owner)


@pytest.fixture
def own(connect, owner):
    return connect(owner)
