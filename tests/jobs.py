"""Shorthand for tests of jobs and events."""

from datetime import date

from psycopg import sql

from tests.support import wait_for
from verification.stepping import Stepper

# Months away, so that no occurrence falls within a test.
YEARLY = f"0 0 1 {(date.today().month + 5) % 12 + 1} *"

# Waits at the Gate, and shrugs off both statement_timeout and a cancel.
STUBBORN = """
    DO $$ BEGIN
        SET statement_timeout = 0;
        LOOP
            BEGIN
                PERFORM pg_advisory_xact_lock_shared(42);
                EXIT;
            EXCEPTION WHEN query_canceled THEN NULL;
            END;
        END LOOP;
    END $$"""


def call(db, function, *arguments, **options):
    """The rows of pgrelay.<function>(). Strings are untyped literals, as they are in psql."""
    parts = [sql.Literal(argument) for argument in arguments]
    parts += [sql.SQL("{} := {}").format(sql.SQL(f"p_{name}"), value) for name, value in options.items()]
    query = sql.SQL("SELECT * FROM pgrelay.{}({})").format(sql.SQL(function), sql.SQL(", ").join(parts))
    return db.execute(query).fetchall()


def value(db, query, *arguments):
    return db.execute(query, arguments or None).fetchone()[0]


def column(db, query, *arguments):
    return [row[0] for row in db.execute(query, arguments or None)]


def schedule(db, name="job", spec=YEARLY, payload="SELECT 1", **options):
    return call(db, "schedule_job", name, spec, payload, **options)[0][0]


def make_due(db, row_id, ago="0"):
    """Moves a row's time, rather than waiting for it."""
    db.execute("UPDATE pgrelay.queue SET run_at = now() - %s::interval WHERE id = %s", [ago, row_id])


def due_job(db, name="job", spec=YEARLY, payload="SELECT 1", **options):
    with db.transaction():
        job_id = schedule(db, name, spec, payload, **options)
        make_due(db, job_id)
    return job_id


def notify(db, channel, payload=None, **options):
    return call(db, "notify", channel, payload, **options)[0][0]


def claim(db, limit=10):
    return call(db, "claim", limit, limit)


def poll(db, workers=0, **told):
    """What a Processor with that many free workers is answered, after saying `told`."""
    stepper = Stepper(db, workers, detached=0, deliveries=workers)
    told_answer = stepper.tell(**told)
    return stepper.claim() if workers else told_answer


def finish(db, run, status="ok", **options):
    return call(db, "finish", run.run_id, status, **options)[0][0]


def queue_row(db, row_id):
    return db.execute("SELECT * FROM pgrelay.queue WHERE id = %s", [row_id]).fetchone()


def listed(db, name="job"):
    return db.execute("SELECT * FROM pgrelay.list_scheduled_jobs() WHERE name = %s", [name]).fetchone()


def history(db, queue_id):
    query = "SELECT * FROM pgrelay.log WHERE queue_id = %s ORDER BY finished_at, id"
    return db.execute(query, [queue_id]).fetchall()


def statuses(db, queue_id):
    return [row.status for row in history(db, queue_id)]


def results(db, queue_id, count=1):
    """The history, once it has that many rows."""
    return wait_for(lambda: len(rows := history(db, queue_id)) >= count and rows, message=f"{count} results")


def backend_is_gone(db, pid):
    return not value(db, "SELECT count(*) FROM pg_stat_activity WHERE pid = %s", pid)


def disconnect(db, connection):
    """Closes a connection, and waits for its backend to go."""
    pid = connection.info.backend_pid
    connection.close()
    wait_for(lambda: backend_is_gone(db, pid))


def notices_of(connection):
    """A list that fills with (severity, message, hint)."""
    seen = []
    connection.add_notice_handler(lambda n: seen.append((n.severity, n.message_primary, n.message_hint)))
    return seen


class Gate:
    """An advisory lock that holds an action in mid-run until the test opens it."""

    WAIT = "SELECT pg_advisory_xact_lock_shared(42)"

    def __init__(self, db):
        self._db = db
        db.execute("SELECT pg_advisory_lock(42)")

    def waiting(self):
        return column(
            self._db,
            """SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())""",
        )

    def reached(self, count=1):
        """The backends at the gate, once there are that many."""
        return wait_for(lambda: len(pids := self.waiting()) >= count and pids, message="the gate")

    def open(self):
        self._db.execute("SELECT pg_advisory_unlock(42)")
