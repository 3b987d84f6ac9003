"""Backlogs of events."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from verification import backlogs
from verification.bench.loads.load import Load, Ready, SetUp, filling
from verification.bench.stage import Database, Stage

_COUNT = """WITH hit AS (UPDATE counter SET hits = hits + 1 WHERE id = abs(hashtext($1) % {rows}))
            INSERT INTO sink (n) VALUES ($1::bigint)"""


def _beside_another_channel(db: Database, size: int) -> None:
    backlogs.one_busy_key(db, size // 20, later_keys=size)
    db.execute("""SELECT count(pgrelay.notify('work', i::text, p_concurrency_key := i::text))
                  FROM generate_series(1, 5000) AS i""")


def _busy_among_idle(db: Database, size: int, busy: int) -> None:
    backlogs.add_channels(db, size // 150)
    backlogs.busy_channels(db, busy, size // busy)


@contextmanager
def _old_snapshot(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    with stage.connect(db.info.dbname) as holder:
        holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        backlogs.over_keys(db, size, 1000)
        db.execute("DELETE FROM pgrelay.queue")
        backlogs.over_keys(db, 20_000, 1000)
        yield Ready()


@contextmanager
def _silent_mail_server(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    for name in "abc":
        db.execute("""SELECT pgrelay.register_channel(%s, 'notify', '{"to": "a@example.com"}')""", [name])
        db.execute("SELECT count(pgrelay.notify(%s, 'x')) FROM generate_series(1, %s)", [name, size])
    with socket.create_server(("127.0.0.1", 0), backlog=500) as silent:
        url = f"smtp://127.0.0.1:{silent.getsockname()[1]}"
        yield Ready(("--smtp-url", url, "--smtp-from", "b@example.com"))


def _failing(db: Database, size: int) -> None:
    backlogs.busy_channels(db, 1, size)
    db.execute("SELECT pgrelay.register_channel('c1', 'sql', 'SELECT 1 / 0', p_max_retries := 1)")


def _updating(db: Database, events: int, rows: int) -> None:
    db.execute(f"""CREATE TABLE counter AS SELECT id, 0 AS hits FROM generate_series(0, {rows - 1}) AS id;
                   ALTER TABLE counter ADD PRIMARY KEY (id), OWNER TO pgrelay""")
    backlogs.busy_channels(db, 1, events, action=_COUNT.format(rows=rows))


@contextmanager
def _application_in_the_way(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    """It holds row 2 and then updates row 1, again and again. Losing a deadlock fails the trial."""
    _updating(db, size, 1000)
    done, errors = threading.Event(), []

    def application() -> None:
        with stage.connect(db.info.dbname) as app:
            app.execute("SET deadlock_timeout = '200ms'")
            while not done.wait(0.05):
                try:
                    app.execute("""UPDATE counter SET hits = 0 WHERE id = 2; SELECT pg_sleep(0.02);
                                   UPDATE counter SET hits = 0 WHERE id = 1""")
                except Exception as error:
                    errors.append(error)

    thread = threading.Thread(target=application)
    thread.start()
    try:
        yield Ready()
    finally:
        done.set()
        thread.join()
    if errors:
        raise errors[0]


def _sleeping(db: Database, size: int) -> None:
    backlogs.busy_channels(db, 1, size, action="INSERT INTO sink (n) SELECT $1::bigint FROM pg_sleep(0.02)")


@contextmanager
def _open_claim(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
    db.execute("SELECT pgrelay.notify('work', '0', p_concurrency_key := 'k')")
    with stage.connect(db.info.dbname) as holder:
        holder.execute("BEGIN; SELECT * FROM pgrelay.claim()")
        db.execute(
            "SELECT count(pgrelay.notify('work', '0', '2020-01-01', NULL, 'k')) FROM generate_series(1, %s)",
            [size],
        )
        yield Ready()


def _spread(each: int, keyed: bool = False) -> SetUp:
    return filling(lambda db, size: backlogs.busy_channels(db, size, each, keyed))


def _one_channel(keyed: bool = False) -> SetUp:
    return filling(lambda db, size: backlogs.busy_channels(db, 1, size, keyed))


LOADS = {
    "keyed": Load("{:,} keyed events on one channel", 300_000, _one_channel(keyed=True)),
    "keyed_1000": Load("{:,} channels of 300 keyed events", 1000, _spread(300, keyed=True)),
    "keyed_2500": Load("{:,} channels of 300 keyed events", 2500, _spread(300, keyed=True)),
    "busy_key": Load("One busy key among {:,} due next week", 100_000, filling(_beside_another_channel)),
    "plain": Load("{:,} plain events on one channel", 300_000, _one_channel()),
    "plain_20": Load(
        "{:,} events on 20 of 2,000 channels", 300_000, filling(lambda db, n: _busy_among_idle(db, n, 20))
    ),
    "plain_1000": Load("{:,} channels of 300 plain events", 1000, _spread(300)),
    "plain_10000": Load("{:,} channels of 30 plain events", 10_000, _spread(30)),
    "snapshot": Load("Keyed events after {:,} dead rows", 100_000, _old_snapshot),
    "mail": Load("Three channels of {:,} emails that hang", 1000, _silent_mail_server),
    "failing": Load("{:,} events that fail", 5000, filling(_failing)),
    "few_rows": Load(
        "{:,} events that update 1,000 rows", 20_000, filling(lambda db, n: _updating(db, n, 1000))
    ),
    "many_rows": Load(
        "{:,} events that update 100,000 rows", 20_000, filling(lambda db, n: _updating(db, n, 100_000))
    ),
    "application": Load("{:,} events that meet an application's locks", 100_000, _application_in_the_way),
    "sleeping": Load(
        "{:,} events that sleep 20 ms, on 64 workers", 20_000, filling(_sleeping, "--workers", "64")
    ),
    "open_claim": Load("{:,} events of a key in an open claim", 1000, _open_claim),
}
