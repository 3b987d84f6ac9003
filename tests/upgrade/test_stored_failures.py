"""Failures and alerts that an earlier release stored."""

import pytest

from pg_relay.install import DEFAULT_PARTS, install_script
from tests.jobs import call, claim, column, finish, make_due, notify, schedule, value
from tests.support import open_connection


def test_failures_become_problems_and_alerts_keep_their_subjects(release, empty_dsn):
    release.install(empty_dsn, "core")
    with open_connection(empty_dsn) as db:
        if value(db, "SELECT to_regproc('pgrelay.set_alert') IS NULL"):
            pytest.skip("this release had no alerts or periods")
        call(db, "register_channel", "orders", "sql", "SELECT 1")
        call(db, "set_alert", "ops", "orders", subjects="etl\\_day_?*%")
        notify(db, "orders")
        finish(db, claim(db)[0], "error")
        make_due(db, schedule(db, "close", "1 hour", catch_up=True), "70 minutes")
        failed = []
        for _ in range(2):
            failed += claim(db)
            finish(db, failed[-1], "error")
        call(db, "retry", failed[0].run_id)
        finish(db, claim(db)[0])

        db.execute(install_script(DEFAULT_PARTS))
        query = "SELECT * FROM pgrelay.problems WHERE kind <> 'no_processor'"
        missed, event = db.execute(query).fetchall()
        assert [(row.kind, row.severity) for row in (missed, event)] == [
            ("missed", "problem"),
            ("failed", "problem"),
        ]
        assert missed.message.startswith("The period") and f"retry({failed[1].run_id})" in missed.hint
        matches = (
            "SELECT n FROM pgrelay.alerts, unnest(%s::text[]) AS n WHERE n LIKE pgrelay._as_like(subjects)"
        )
        names = ["etl_day-?*1", "etl-day-?*1", "etl_day-x*1", "etl_day-?x1"]
        assert column(db, matches, names) == names[:1]

        db.execute("SELECT pgrelay.cancel(id) FROM pgrelay.events WHERE state = 'failed'")
        db.execute("SELECT pgrelay.dismiss_gap('close', '(,)')")
        assert db.execute(query).fetchall() == []


@pytest.mark.parametrize("release", ["0.2.0"], indirect=True)
def test_coverage_is_built_from_the_log(release, empty_dsn):
    release.install(empty_dsn, "core")
    with open_connection(empty_dsn) as db:

        def run(*statuses):
            for status in statuses:
                finish(db, claim(db)[0], status)

        for name, log in ("close", "all"), ("quiet", "errors"):
            job = schedule(db, name, "@daily", catch_up=True, timezone="UTC", log=log)
            db.execute("UPDATE pgrelay.queue SET run_at = '2020-01-11 00:00Z' WHERE id = %s", [job])
            run("error", "ok", "error", "error", "ok")
            db.execute("UPDATE pgrelay.queue SET run_at = now() + '1 day'")
        call(db, "backfill", "close", "2020-01-01 00:00Z", "2020-01-04 00:00Z")
        run("ok", "ok", "error")

        db.execute(install_script(DEFAULT_PARTS))
        db.execute("SET TimeZone = UTC")
        days = {
            name: [[(part.lower.day, part.upper.day) for part in parts] for parts in both]
            for name, *both in db.execute("SELECT name, covered, gaps FROM pgrelay.coverage")
        }
        assert days == {
            "close": [[(1, 3), (11, 12), (14, 15)], [(3, 4), (10, 11), (12, 14)]],
            "quiet": [[(11, 12), (14, 15)], [(10, 11), (12, 14)]],
        }
        assert sorted(column(db, "SELECT subject FROM pgrelay.problems WHERE kind = 'missed'")) == [
            "close",
            "quiet",
        ]
