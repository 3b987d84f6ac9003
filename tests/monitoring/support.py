"""Shorthand for tests of monitoring."""

from tests.jobs import call, claim, finish


def problems(db):
    return db.execute("SELECT * FROM pgrelay.problems").fetchall()


def summary(db):
    return [(row.kind, row.subject, row.severity) for row in problems(db)]


def run_by_hand(db, name, status="ok", **options):
    """One run of a job, without a Processor. Returns its id."""
    call(db, "run_job_now", name)
    (run,) = claim(db)
    finish(db, run, status, **options)
    return run.run_id


def age_leases(db, by):
    db.execute("UPDATE pgrelay.lease SET launched_at = launched_at - %s::interval", [by])


def age_log(db, by):
    db.execute(
        """UPDATE pgrelay.log SET started_at = started_at - %(by)s::interval,
                                  finished_at = finished_at - %(by)s::interval""",
        {"by": by},
    )


def forget_outages(db):
    """As if the Processors had long been connected, so that no row came due during an outage."""
    db.execute("UPDATE pgrelay.processor SET served_since = now() - interval '1 year', reported_at = now()")
