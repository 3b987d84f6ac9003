"""The proof of exactly once, for any ORM: increments that fail and are killed still add up."""

import os
import signal

from tests.jobs import column, value
from tests.support import wait_for

COUNT = 300


def misbehave(n, attempt):
    """For a task, after its write. One of them kills its own process, once."""
    if n % 7 == 0 and attempt == 1:
        raise ValueError("after the write")
    if n == 50:
        try:
            os.mkdir(f"{os.environ['FOLDER']}/{n}")
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)


def check_adds_up(db, start_worker):
    """COUNT tasks are waiting. The supervisor too is killed on the way."""
    succeeded = "SELECT count(*) FROM pgrelay.log WHERE status = 'ok'"
    worker = start_worker()
    wait_for(lambda: value(db, succeeded) >= COUNT / 3)
    worker.kill()
    start_worker()
    wait_for(lambda: not column(db, "SELECT id FROM pgrelay.events WHERE state <> 'failed'"))
    totals = value(db, "SELECT sum(total) FROM counter"), value(db, succeeded)
    assert totals == (COUNT, COUNT), (totals, column(db, "SELECT e::text FROM pgrelay.events AS e"))
    assert value(db, "SELECT count(*) FROM pgrelay.log WHERE message LIKE '%%after the write'") > 30
    assert value(db, "SELECT count(*) FROM pgrelay.log WHERE status = 'interrupted'") >= 1
