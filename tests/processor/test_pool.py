"""When sessions are opened, which may be used, and when their results are reported."""

import asyncio
import threading
from contextlib import suppress

import pytest
from psycopg.conninfo import make_conninfo

from pg_relay.processor.postgres.connecting import Unreachable, open_control
from pg_relay.processor.postgres.pool import STALE_SECONDS, Pool
from pg_relay.processor.postgres.session import ConnectionLost
from pg_relay_server.dispatch.policy.sessions import pooled_for
from pg_relay_server.dispatch.protocol import Sweep
from tests.jobs import call, column, due_job, poll, schedule, value
from tests.support import wait_for

WORKERS = """SELECT count(*) FROM pg_stat_activity
             WHERE application_name = 'pg_relay session' AND datname = current_database()"""


def almost_due(db, names="%"):
    db.execute("UPDATE pgrelay.queue SET run_at = now() + '1.9 s' WHERE job_name LIKE %s", [names])


async def reach(dsn):
    control, server = await open_control(make_conninfo(dsn, user="pgrelay"))
    control.close()
    return server


def test_sessions_are_opened_ahead_of_jobs_that_share_a_due_time(db, processor):
    for n in range(9):
        schedule(db, str(n))
    processor("--workers", 5)
    # The jobs are put off again and again, so it is not their launch that opens the sessions.
    wait_for(lambda: almost_due(db) or value(db, WORKERS) >= 5)


def test_a_crowd_is_the_pooled_inline_jobs_of_one_instant(db):
    def crowd():
        almost_due(db, "near%")
        lines = [head.line for head in poll(db, sweep=Sweep()).swept.heads]
        return pooled_for(poll(db, foresee=lines).bursts)

    call(db, "register_channel", "chan", "sql", "SELECT 1")
    schedule(db, "far")
    assert crowd() == 0
    schedule(db, "near, ad hoc")
    schedule(db, "near, on a channel", channel="chan")
    schedule(db, "near, detached", detached=True)
    schedule(db, "near, with settings", settings='{"work_mem": "8MB"}')
    assert wait_for(crowd) == 3


@pytest.mark.parametrize("same_server", [True, False])
def test_a_session_that_connects_across_a_reconnection_is_kept_only_for_the_same_server(dsn, same_server):
    async def reconnect():
        old, new = await reach(dsn), await reach(dsn)
        if not same_server:
            new.started += 1
        connecting = asyncio.create_task(old.open_session())
        new.succeed(old)
        with suppress(Unreachable):
            await connecting
        counts = old.sessions.count, new.sessions.count
        new.sessions.retire()
        return counts

    assert asyncio.run(reconnect()) == ((1, 1) if same_server else (0, 0))


def test_growing_the_pool_counts_the_sessions_that_runs_open_meanwhile(dsn):
    async def race():
        server = await reach(dsn)
        pool = Pool()
        opened = await asyncio.gather(pool.grow(server, 3), *(server.open_session() for _ in range(3)))
        count = server.sessions.count
        for session in opened[1:]:
            session.close()
        pool.close()
        return count

    assert asyncio.run(race()) == 3


def test_a_session_near_the_servers_idle_timeout_is_closed_rather_than_used(dsn):
    async def take():
        server, pool = await reach(dsn), Pool()
        fresh, stale = await server.open_session(), await server.open_session()
        stale.heard_at -= STALE_SECONDS + 1
        pool.put(fresh)
        pool.put(stale)
        result = pool.take(1) == [fresh], stale.closed
        server.sessions.retire()
        return result

    assert asyncio.run(take()) == (True, True)


def test_a_long_chain_of_jobs_is_not_audited_all_at_its_end(db, processor):
    # The runs of a chain share a launch time. These last longer in all than a result may be held.
    long_chains = (
        "SELECT count(DISTINCT xmin::text) FROM pgrelay.log GROUP BY started_at HAVING count(*) > 26"
    )

    def reports_of_long_chains():
        """On a busy machine chains break up, and then it tries again."""
        with db.transaction():
            for n in range(40):
                due_job(db, str(n), payload="SELECT pg_sleep(0.015)")
        assert processor("--once", "--workers", 1).wait() == 0
        return column(db, long_chains)

    assert min(wait_for(reports_of_long_chains)) > 1


def test_a_session_can_be_closed_while_a_thread_parses_its_notice(dsn, monkeypatch):
    monkeypatch.setattr("pg_relay.processor.postgres.session._HUGE_SECONDS", -1)

    async def close_on_notice():
        session, threads = await (await reach(dsn)).open_session(), []
        session.on_notice = lambda notice: (threads.append(threading.current_thread()), session.close())
        with pytest.raises(ConnectionLost):
            await session.script("DO $$ BEGIN RAISE NOTICE 'hello'; END $$")
        return session, threads

    session, threads = asyncio.run(close_on_notice())
    assert threads == [threading.main_thread()]
    assert session.connection.closed
