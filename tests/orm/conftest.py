import os
import subprocess
import sys
import uuid

import pytest
from psycopg.conninfo import make_conninfo

from tests.docs.pages import ROOT
from tests.faults.test_pgbouncer import pgbouncer as pgbouncer
from tests.support import DEADLINE_SECONDS


@pytest.fixture
def role(db):
    """An application's: it is no superuser and no admin."""
    name = f"app_{uuid.uuid4().hex[:8]}"
    db.execute(f"CREATE ROLE {name} LOGIN CREATEDB IN ROLE pgrelay_user, pgrelay_worker")
    db.execute(f"GRANT CREATE ON SCHEMA public TO {name}")
    return name


@pytest.fixture
def app_dsn(db, dsn, role):
    """Of that role, with the table `counter`."""
    db.execute("CREATE TABLE counter (name text PRIMARY KEY, total integer); GRANT ALL ON counter TO PUBLIC")
    db.execute("INSERT INTO counter VALUES ('a', 0), ('b', 0), ('c', 0)")
    return make_conninfo(dsn, user=role)


class Program(subprocess.Popen):
    def __init__(self, arguments, cwd, env, log_path):
        self.log_path = log_path
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        with log_path.open("wb") as log:
            super().__init__(
                [sys.executable, "-u", "-B", *arguments],
                cwd=cwd,
                env=inherited | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def log_text(self):
        return self.log_path.read_text(errors="replace")

    def wait(self, timeout=DEADLINE_SECONDS):
        return super().wait(timeout)


@pytest.fixture
def python(tmp_path):
    """Starts Python programs. Their output is shown when the test fails."""
    started = []

    def start(*arguments, cwd=ROOT, env):
        started.append(Program(arguments, cwd, env, tmp_path / f"program-{len(started)}.log"))
        return started[-1]

    yield start
    for program in started:
        program.kill()
        program.wait()
        print(f"--- {program.args[3:]}\n{program.log_text()[-8000:]}")
