"""A Processor or worker of another release says why it cannot go on, and exits. Its runs take effect once."""

import pytest

from pg_relay.install import install
from pg_relay.install_client import psycopg_client
from tests.jobs import Gate, call, column, notify, results, value
from tests.support import Processor, wait_for

pytestmark = pytest.mark.sandbox

HANDLERS = f"""
from pg_relay import App

app = App()


@app.handler("credit", atomic=True)
def credit(event):
    event.connection.execute("INSERT INTO effect VALUES (%s)", [event.payload])
    event.connection.execute("{Gate.WAIT}")
"""


@pytest.fixture
def dsn(empty_dsn, release):
    release.install(empty_dsn)
    return empty_dsn


@pytest.fixture
def gate(db):
    db.prepare_threshold = None  # A prepared SELECT * fails once its table has gained a column.
    db.execute("CREATE TABLE effect (what text); GRANT ALL ON effect TO PUBLIC")
    return Gate(db)


@pytest.fixture
def worker(dsn, tmp_path):
    (tmp_path / "handlers.py").write_text(HANDLERS)
    started = []

    def start(path=""):
        env, log_path = {"PYTHONPATH": f"{path}:{tmp_path}"}, tmp_path / f"worker-{len(started)}.log"
        started.append(Processor(f"{dsn} user=pgrelay", ["handlers:app"], env, log_path, command="work"))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def assert_is_refused(process):
    assert process.wait() != 0
    assert "too old" in process.log_text()
    assert "Traceback" not in process.log_text()


def assert_took_effect_once(db, ids, expected):
    for each in ids:
        wait_for(lambda: results(db, each)[-1].status == "ok")  # noqa: B023
    wait_for(lambda: not value(db, "SELECT count(*) FROM pgrelay.lease"))
    assert sorted(column(db, "TABLE effect")) == expected


def test_a_processor_exits_and_its_runs_in_progress_are_done_once(release, dsn, db, gate, processor):
    insert = f"INSERT INTO effect SELECT {{}} FROM ({Gate.WAIT}) AS gate"
    now = value(db, "SELECT now()")
    ids = [
        call(db, "schedule_once", name, now, insert.format(f"'{name}'"), detached=name == "detached")[0][0]
        for name in ("detached", "inline")
    ]
    released = processor(env=release.env)
    gate.reached(2)

    install(psycopg_client(dsn))

    assert_is_refused(released)
    if release.is_first:  # Its runs leave no commit mark, so they are done once only if they are cut short.
        wait_for(lambda: not gate.waiting())
    gate.open()
    assert_is_refused(processor(env=release.env))
    processor()
    assert_took_effect_once(db, ids, ["detached", "inline"])


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_a_run_that_committed_unreported_is_not_repeated(release, dsn, db, gate, processor):
    insert = f"INSERT INTO effect SELECT 'job' FROM ({Gate.WAIT}) AS gate"
    job = call(db, "schedule_once", "job", value(db, "SELECT now()"), insert)[0][0]
    released = processor(env=release.env)
    gate.reached()
    # From here on, the upgrade is as good as done: no poll gets through to report the run.
    db.execute("REVOKE EXECUTE ON FUNCTION pgrelay._poll FROM pgrelay, pgrelay_admin")
    wait_for(lambda: "permission denied" in released.log_text())
    gate.open()
    wait_for(lambda: column(db, "TABLE effect"))

    install(psycopg_client(dsn))

    assert_is_refused(released)
    processor()
    assert_took_effect_once(db, [job], ["job"])
    assert [row.status for row in results(db, job)] == ["ok"]


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_a_worker_exits_and_its_run_in_progress_is_done_once(release, dsn, db, gate, worker):
    call(db, "register_channel", "credit", "worker", None)
    event = notify(db, "credit", "once")
    released = worker(release.env["PYTHONPATH"])
    gate.reached()

    install(psycopg_client(dsn))

    assert released.wait() != 0
    assert "too old" in released.log_text()  # At the end of a traceback, as it has a handler running.
    gate.open()
    assert_is_refused(worker(release.env["PYTHONPATH"]))
    worker()
    assert_took_effect_once(db, [event], ["once"])
