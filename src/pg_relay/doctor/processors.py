"""Whether Processors are there, and agree with each other and with the user."""

from collections.abc import Iterator

from pg_relay.client import state
from pg_relay.client.database import Database
from pg_relay.client.wording import counted, some_of
from pg_relay.doctor.finding import Finding, ok, problem, warning


def live(db: Database) -> Iterator[Finding]:
    found = state.live_processors(db)
    if not found:
        return
    where = some_of([f"{each['host']} pid {each['pid']}" for each in found])
    yield ok("processors", f"{counted(len(found), 'Processor')} connected: {where}.")
    installed = db.row("SELECT version FROM pgrelay._installed_part WHERE part = 'core'")["version"]
    for each in found:
        if each["version"] != installed:
            yield warning(
                "processors",
                f"The Processor on {each['host']} (pid {each['pid']}) is {each['version']}, "
                f"and the database has {installed}.",
                "Run the newer release's pg_relay install, then restart the Processors with that release.",
            )


def zones(db: Database) -> Iterator[Finding]:
    theirs, mine = state.processor_zones(db), state.zone_name(state.session(db)["timezone"])
    if not theirs:
        return
    exposed = _following_the_zone(db) if theirs != [mine] else None
    if len(theirs) > 1:
        at_stake = f" That affects {exposed}." if exposed else ""
        yield (problem if exposed else warning)(
            "zones",
            f"Processors are in different time zones ({some_of(theirs)}), so a job without p_timezone "
            f"follows whichever launched it last.{at_stake}",
            "Start every Processor with the same PGTZ, or give each job p_timezone.",
        )
    elif exposed:
        yield warning(
            "zones",
            f"This session is in {mine}, but these jobs have no zone and follow the Processor's, "
            f"{theirs[0]}: {exposed}.",
            f"Register them again with p_timezone := '{mine}', or the zone you mean.",
        )
    else:
        yield ok("zones", f"Jobs without a zone of their own are evaluated in {theirs[0]}.")


def _following_the_zone(db: Database) -> str:
    """The names of the jobs whose next run moves with the Processor's zone."""
    found = db.row("""
        WITH movable AS MATERIALIZED (
            SELECT spec FROM (SELECT DISTINCT spec FROM pgrelay.jobs WHERE timezone IS NULL) AS specs
            WHERE CASE WHEN spec IS NOT NULL AND pgrelay._describe_job(spec) IS NOT NULL
                       THEN (pgrelay._spec_facts(spec)).follows_zone END)
        SELECT count(*), (array_agg(name ORDER BY name))[:5] AS names FROM pgrelay.jobs
        WHERE timezone IS NULL AND spec IN (TABLE movable)""")
    return some_of(found["names"] or [], total=found["count"])
