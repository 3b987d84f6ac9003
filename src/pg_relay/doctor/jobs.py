"""Jobs and channels that are no problem yet, but may not do what was meant."""

from collections.abc import Iterator

from pg_relay.client.database import Database
from pg_relay.client.wording import counted, some_of
from pg_relay.doctor.finding import Finding, problem, warning
from pg_relay.doctor.problems import runs_command

_MOST_SINGLED_OUT = 10


def unreadable(db: Database) -> Iterator[Finding]:
    """Only a schedule value can become unreadable, and only by losing the companion."""
    query = """
        WITH unreadable AS MATERIALIZED (
            SELECT spec FROM (SELECT DISTINCT spec FROM pgrelay.jobs WHERE spec ~* '[a-z]') AS specs
            WHERE pgrelay._describe_job(spec) IS NULL)
        SELECT count(*), (array_agg(name ORDER BY name))[:5] AS names FROM pgrelay.jobs
        WHERE NOT pgrelay._companion_installed() AND state <> 'broken' AND spec IN (TABLE unreadable)"""
    if (found := db.row(query))["count"]:
        yield problem(
            "specs",
            f"{counted(found['count'], 'job')} will stop when next due, as the spec cannot be read: "
            f"{some_of(found['names'], total=found['count'])}.",
            "If the schedule part was removed, run pg_relay install --parts schedule. "
            "Otherwise pg_relay preview says what is wrong with each spec.",
        )


def warned(db: Database) -> Iterator[Finding]:
    """A run can be ok and have done less than was meant, as a VACUUM of a view does."""
    if not db.row("SELECT has_table_privilege('pgrelay.log', 'SELECT') AS reads_messages")["reads_messages"]:
        return
    query = """
        WITH said AS MATERIALIZED (
            SELECT j.job_name AS name, g.message FROM pgrelay.queue AS j
            CROSS JOIN LATERAL (SELECT * FROM pgrelay.log WHERE id = j.last_run_id LIMIT 1) AS g
            WHERE pgrelay._is_live_job(j) AND j.last_status = 'ok' AND NOT j.paused
              AND g.status = 'ok' AND g.started_at = j.last_run_at AND g.message IS NOT NULL)
        SELECT * FROM said ORDER BY name LIMIT %(most)s"""
    for job in db.rows(query, most=_MOST_SINGLED_OUT):
        said = job["message"].removeprefix("WARNING: ")
        fix = f"See {runs_command(job['name'])} for all that it said."
        yield warning("warnings", f'Job "{job["name"]}" ended with a warning: {said}', fix)


def paused_channels(db: Database) -> Iterator[Finding]:
    """One that has due rows is in pgrelay.problems."""
    query = "SELECT name, quote_literal(name) AS literal FROM pgrelay.channels WHERE paused AND due = 0"
    for channel in db.rows(query):
        yield warning(
            "channels",
            f'Channel "{channel["name"]}" is paused, so its events and jobs will wait.',
            f"SELECT pgrelay.resume_channel({channel['literal']});",
        )
