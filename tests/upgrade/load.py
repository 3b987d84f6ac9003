"""Work of every kind that keeps coming while a test upgrades, and the check that each took effect once."""

import threading
from collections import Counter
from contextlib import contextmanager
from itertools import count

import psycopg

from tests.jobs import call, column, value
from tests.support import open_connection, wait_for

# Not replicated, so in a cluster they show what each node did.
TABLES = """
    CREATE TABLE sent (what text);
    CREATE TABLE effect (what text, period tstzrange);
    GRANT ALL ON effect TO PUBLIC"""
_CHANNELS = """
    SELECT pgrelay.register_channel('plain', 'sql', 'INSERT INTO effect VALUES ($1)');
    SELECT pgrelay.register_channel('limited', 'sql', 'INSERT INTO effect VALUES ($1)',
                                    p_max_concurrency := 2)"""
_WORKFLOW = """
    SELECT pgrelay.schedule_workflow('flow', 'manual', ARRAY[
        pgrelay.step('first', $$INSERT INTO effect VALUES ('first ' || (pgrelay.input() #>> '{}'))$$),
        pgrelay.step('items', $$INSERT INTO effect VALUES (pgrelay.item() || (pgrelay.input() #>> '{}'))$$,
                     p_for_each := $$VALUES ('one '), ('two ')$$)], p_max_runs := 4);
    SELECT pgrelay.schedule_job('periods', '0.2 seconds',
                                $$INSERT INTO effect VALUES (NULL, pgrelay.period())$$)"""
_SEND_EVENTS = """
    INSERT INTO sent SELECT what
    FROM (VALUES ('plain', NULL), ('plain', 'key'), ('limited', NULL)) AS kind (channel, key),
         concat_ws(' ', channel, key, %s::text) AS what,
         pgrelay.notify(channel, what, p_concurrency_key := key)"""
_START_WORKFLOW = """
    WITH run AS MATERIALIZED (SELECT pgrelay.start_workflow('flow', to_jsonb(%(name)s::text)))
    INSERT INTO sent SELECT step || %(name)s FROM run, unnest('{"first ","one ","two "}'::text[]) AS step"""


def register(db, release):
    db.execute(_CHANNELS)
    if not release.is_first:
        db.execute(_WORKFLOW)


@contextmanager
def sending(dsn, workflows):
    """Sends on one connection until the block ends.

    A call that is under way when the install commits may find a function gone. No other may fail.
    """
    done, errors = threading.Event(), []

    def send():
        with open_connection(dsn) as db:
            for number in count():
                name = f"{db.info.dbname} {number}"
                try:
                    db.execute(_SEND_EVENTS, [name])
                    if workflows and number % 4 == 0:
                        db.execute(_START_WORKFLOW, {"name": name})
                except psycopg.Error as error:
                    errors.append(error)
                if done.wait(0.03):
                    return

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        assert [error.sqlstate for error in errors] in ([], ["XX000"], ["42883"]), errors


def wait_for_more(db, effects=30):
    query = "SELECT count(*) FROM effect"
    enough = value(db, query) + effects
    wait_for(lambda: value(db, query) >= enough, message="more effects")


def assert_each_took_effect_once(*dbs):
    def gathered(query):
        return [row for db in dbs for row in column(db, query)]

    sent = Counter(gathered("TABLE sent"))
    effects = "SELECT what FROM effect WHERE what IS NOT NULL"
    wait_for(lambda: not sent - Counter(gathered(effects)), message="all that was sent")
    if value(dbs[0], "SELECT count(*) FROM pgrelay.jobs WHERE name = 'periods'"):
        call(dbs[0], "unschedule_job", "periods")
        periods = sorted(gathered("SELECT period FROM effect WHERE NOT isempty(period)"))
        assert len(periods) > 1
        assert [each.upper for each in periods[:-1]] == [each.lower for each in periods[1:]]
    wait_for(lambda: not gathered("SELECT 1 FROM pgrelay.lease"))
    assert Counter(gathered(effects)) == sent
    assert gathered("SELECT message FROM pgrelay.log WHERE status = 'error'") == []
