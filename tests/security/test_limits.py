"""Every argument that a limit covers: a value at the limit is taken, and one past it is refused."""

import psycopg
import pytest

from tests.jobs import call, notify, schedule, value
from tests.security.attempts import once, refused

NAME, MIB = 200, 2**20


def settings_of(size):
    return '{"a.b": "' + "x" * (size - len('{"a.b": ""}')) + '"}'


def channel(db, name="channel", action="SELECT 1", **options):
    call(db, "register_channel", name, "sql", action, **options)


# Names count characters and payloads count bytes, which a two-byte letter tells apart.
LIMITS = {
    "job name": (NAME, "limit is 200", lambda db, n: schedule(db, "é" * n)),
    "one-off job name": (NAME, "limit is 200", lambda db, n: once(db, "é" * n)),
    "channel name": (NAME, "limit is 200", lambda db, n: channel(db, "é" * n)),
    "job key": (NAME, "limit is 200", lambda db, n: schedule(db, concurrency_key="é" * n)),
    "event key": (NAME, "limit is 200", lambda db, n: notify(db, "channel", concurrency_key="é" * n)),
    "setting name": (
        NAME,
        "limit is 200",
        lambda db, n: schedule(db, settings=f'{{"a.{"b" * (n - 2)}": 1}}'),
    ),
    "job payload": (MIB // 2, "1 MiB", lambda db, n: schedule(db, payload="é" * n)),
    "one-off payload": (MIB // 2, "1 MiB", lambda db, n: once(db, "once", "é" * n, channel="channel")),
    "event payload": (MIB // 2, "1 MiB", lambda db, n: notify(db, "channel", "é" * n)),
    "action": (MIB // 2, "1 MiB", lambda db, n: channel(db, "big", "é" * n)),
    "settings": (MIB, "1 MiB", lambda db, n: schedule(db, settings=settings_of(n))),
    "cron spec": (1000, "1,000 characters", lambda db, n: schedule(db, spec="0 3 * * *".ljust(n))),
    "interval spec": (1000, "1,000 characters", lambda db, n: schedule(db, spec="5 minutes".ljust(n))),
    "schedule value": (65536, "64 KiB", lambda db, n: schedule(db, spec="every day at 03:00".ljust(n))),
    "inline timeout": (43200, "12 hours", lambda db, n: schedule(db, timeout=f"{n} s")),
    "channel timeout": (43200, "at most 12:00:00", lambda db, n: channel(db, timeout=f"{n} s")),
    "detached timeout": (100, "100 years", lambda db, n: schedule(db, timeout=f"{n} years", detached=True)),
    "instant": (9999, "1900 to 9999", lambda db, n: notify(db, "channel", run_at=f"{n}-06-01")),
}


def test_each_limit_is_exact_and_named(db):
    channel(db)
    for what, (limit, words, attempt) in LIMITS.items():
        attempt(db, limit)
        with refused("22023") as caught:
            attempt(db, limit + 1)
        said = f"{caught.value.diag.message_primary} {caught.value.diag.message_hint}"
        assert words in said, what
        assert len(said) < 500, what


def test_a_huge_argument_is_refused_without_being_stored_or_echoed(db, bob):
    huge = "repeat('x', 3000000)"
    options = ("channel", "run_as", "timezone", "concurrency_key", "database", "on_failure", "log", "node")
    attempts = [f"schedule_job('job', '1 day', 'SELECT 1', p_{option} := {huge})" for option in options]
    attempts += [f"schedule_job('job', {huge}, 'SELECT 1')", f"notify({huge})"]
    attempts += [
        f"{name}({huge})" for name in ("pause_job", "stop_job", "unschedule_job", "scheduled_job_runs")
    ]
    for attempt in attempts:
        with pytest.raises(psycopg.Error) as caught:
            bob.execute(f"SELECT pgrelay.{attempt}")
        assert caught.value.sqlstate in ("22023", "42704", "3D000"), attempt
        assert len(str(caught.value)) < 3000, attempt
    assert value(db, "SELECT count(*) FROM pgrelay.queue") == 0
