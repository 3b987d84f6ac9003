"""When workers are opened, and which may be used."""

import asyncio

import pytest
from psycopg.conninfo import make_conninfo

from pg_relay.processor.connecting import Unreachable, open_control
from tests.jobs import call, poll, schedule, value
from tests.support import wait_for

WORKERS = """SELECT count(*) FROM pg_stat_activity
             WHERE application_name = 'pg_relay worker' AND datname = current_database()"""


def almost_due(db, names="%"):
    db.execute("UPDATE pgrelay.queue SET run_at = now() + '1.9 s' WHERE job_name LIKE %s", [names])


def test_workers_are_opened_ahead_of_jobs_that_share_a_due_time(db, processor):
    for n in range(9):
        schedule(db, str(n))
    processor("--workers", 5)
    # The jobs are put off again and again, so it is not their launch that opens the workers.
    wait_for(lambda: almost_due(db) or value(db, WORKERS) >= 5)


def test_a_crowd_is_the_pooled_inline_jobs_of_one_instant(db):
    def crowd():
        return wait_for(lambda: almost_due(db, "near%") or poll(db, recover=True)["crowd"])

    call(db, "register_channel", "chan", "sql", "SELECT 1")
    schedule(db, "far")
    assert poll(db, recover=True)["crowd"] == 0
    schedule(db, "near, ad hoc")
    schedule(db, "near, on a channel", channel="chan")
    schedule(db, "near, detached", detached=True)
    schedule(db, "near, own connection", settings='{"work_mem": "8MB"}')
    assert crowd() == 2


def test_a_worker_that_connects_across_a_reconnection_is_not_used(dsn):
    async def reconnect():
        old_control, old = await open_control(make_conninfo(dsn, user="pgrelay"))
        new_control, new = await open_control(make_conninfo(dsn, user="pgrelay"))
        connecting = asyncio.create_task(old.open_worker())
        new.succeed(old)
        old_control.close()
        new_control.close()
        await connecting

    with pytest.raises(Unreachable, match="restarted or changed"):
        asyncio.run(reconnect())
