from datetime import timedelta, timezone

from tests.jobs import value

HOUR = timedelta(hours=1)


def clock(db):
    return value(db, "SELECT date_trunc('second', clock_timestamp())").astimezone(timezone.utc)


def window(opens, closes):
    return f"{opens:%H:%M:%S}-{closes:%H:%M:%S}"


def held(db, name=None):
    query = "SELECT * FROM pgrelay.held_runs WHERE name = coalesce(%s, name) ORDER BY name, cause"
    return db.execute(query, [name]).fetchall()


def problems(db, kind="overdue"):
    """By subject. With no Processor, a row that is merely due is overdue too."""
    return {row.subject: row for row in db.execute("SELECT * FROM pgrelay.problems WHERE kind = %s", [kind])}


def look_again(db):
    """Brings forward the time at which held rows are next looked at."""
    db.execute("UPDATE pgrelay.queue SET run_at = now(), held_until = now() WHERE run_at = held_until")
