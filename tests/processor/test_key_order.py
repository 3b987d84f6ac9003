"""Keys under several Processors, while senders commit out of order and the leases' generation moves on."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

from tests.jobs import call, notify, value
from tests.support import wait_for

SENDERS, EVENTS_EACH, KEYS = 4, 60, 2
# The payload is the key, the sender and its count. A run counts those of its key that have committed, so two
# that overlapped would have the same turn.
ACTION = """
    INSERT INTO ran (key, sender, n, turn)
    SELECT p[1], p[2], p[3], (SELECT count(*) FROM ran WHERE key = p[1]) FROM CAST($1 AS integer[]) AS p;
    SELECT pg_sleep(0.002)"""


def send(connection, sender):
    rng = random.Random(sender)
    for n in range(EVENTS_EACH):
        key = rng.randrange(KEYS)
        with connection.transaction():
            notify(connection, "chan", f"{{{key},{sender},{n}}}", concurrency_key=str(key))
            time.sleep(rng.choice([0, 0, 0.06]))


def test_each_senders_events_run_in_order_and_alone(db, connect, processor):
    db.execute("CREATE TABLE ran (key int, sender int, n int, turn int); GRANT ALL ON ran TO pgrelay")
    call(db, "register_channel", "chan", "sql", ACTION)
    processor(), processor()
    wait_for(lambda: value(db, "SELECT count(*) FROM pgrelay.processor") == 2)

    def all_have_run():
        db.execute("SELECT pgrelay._next_lease_generation()")
        return value(db, "SELECT count(*) FROM ran") == SENDERS * EVENTS_EACH

    with ThreadPoolExecutor(SENDERS) as pool:
        sent = pool.map(send, [connect() for _ in range(SENDERS)], range(SENDERS))
        wait_for(all_have_run)
        list(sent)
    out_of_turn = """
        SELECT * FROM (SELECT *, lag(n) OVER (PARTITION BY key, sender ORDER BY turn) AS before FROM ran) AS r
        WHERE before >= n"""
    assert db.execute("SELECT key, turn FROM ran GROUP BY 1, 2 HAVING count(*) > 1").fetchall() == []
    assert db.execute(out_of_turn).fetchall() == []
    assert value(db, "SELECT number FROM pgrelay._lease_generation") > 0
