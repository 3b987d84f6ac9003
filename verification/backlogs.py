"""Shapes of backlog, made quickly from copies of rows that pg_relay's own functions wrote.

Channels are named c1 onwards, and payloads are numbered from 1.
"""

from typing import Any

import psycopg

Connection = psycopg.Connection[Any]

INSERT = "INSERT INTO sink (n) VALUES ($1::bigint)"


def copy_row(db: Connection, table: str, where: str, numbers: range, **changes: str) -> None:
    """A copy for each number `i`, with a new id. `changes` are SQL expressions over `i` and the original."""
    columns = [
        row[0]
        for row in db.execute(
            """SELECT attname FROM pg_attribute
               WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
                 AND attgenerated = '' AND attname <> 'id'""",
            [table],
        )
    ]
    db.execute(f"""
        INSERT INTO {table} ({", ".join(columns)})
        SELECT {", ".join(changes.get(name, f"original.{name}") for name in columns)}
        FROM (SELECT * FROM {table} WHERE {where}) AS original,
             generate_series({numbers.start}, {numbers.stop - 1}) AS i
    """)


def add_channels(db: Connection, count: int, action: str = INSERT) -> None:
    db.execute("SELECT pgrelay.register_channel('c1', 'sql', %s)", [action])
    have = db.execute("SELECT count(*) FROM pgrelay.channel WHERE name ~ '^c[0-9]+$'").fetchall()[0][0]
    copy_row(db, "pgrelay.channel", "name = 'c1'", range(have + 1, count + 1), name="'c' || i")


def _events(db: Connection, count: int, due_in: str, key: str | None, channel: str = "'c1'") -> None:
    """`key` and `channel` are SQL over the event's number `i`."""
    call = "SELECT pgrelay.notify('c1', '0', now() + %s::interval, p_concurrency_key := %s)"
    first = db.execute(call, [due_in, key and "k"]).fetchall()[0][0]
    changes = {"payload": "i::text", "channel": channel, "run_at": "run_at + i * interval '1 microsecond'"}
    if key:
        changes |= {"concurrency_key": key, "key_hash": f"pgrelay._key_hash({key}, owner, by_admin)"}
    copy_row(db, "pgrelay.queue", f"id = {first}", range(1, count + 1), **changes)
    db.execute("DELETE FROM pgrelay.queue WHERE id = %s", [first])


def busy_channels(
    db: Connection,
    channels: int,
    each: int,
    keyed: bool = False,
    due_in: str = "-1 hour",
    action: str = INSERT,
) -> None:
    """If they are keyed, every event has a key of its own."""
    add_channels(db, channels, action)
    _events(db, channels * each, due_in, "i::text" if keyed else None, f"'c' || mod(i, {channels}) + 1")


def over_keys(db: Connection, events: int, keys: int) -> None:
    add_channels(db, 1)
    _events(db, events, "-1 hour", f"mod(i, {keys})::text")


def one_busy_key(db: Connection, due: int, later_keys: int) -> None:
    over_keys(db, due, 1)
    _events(db, later_keys, "7 days", "'later ' || i")
