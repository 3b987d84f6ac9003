"""Whether Processors are there, and agree with each other and with the user."""

from collections.abc import Iterator

from pg_relay.doctor.finding import Finding, ok, problem, warning
from pg_relay.inspection import state
from pg_relay.inspection.database import Database
from pg_relay.inspection.wording import counted, some_of


def live(db: Database) -> Iterator[Finding]:
    found = state.live_processors(db)
    if not found:
        yield _nobody(db)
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


def _nobody(db: Database) -> Finding:
    message = "No Processor is connected, so nothing runs."
    start = (
        "Start one with pg_relay run, with a --dsn that names this database. If one is running, read its log."
    )
    refusal = db.login_refusal("pgrelay", None)
    if refusal is None:
        return problem("processors", message, start)
    return problem(
        "processors",
        f'{message} Role "pgrelay" cannot log in from here: {refusal}',
        r"Give it a password (\password pgrelay in psql), put that in ~/.pgpass where the Processor runs, "
        f"and connect in a way that pg_hba.conf allows; on Debian that is host=localhost. {start}",
    )


def zones(db: Database) -> Iterator[Finding]:
    theirs, mine = state.processor_zones(db), state.zone_name(state.session(db)["timezone"])
    if not theirs:
        return
    unzoned = [
        job for job in state.jobs(db) if job["timezone"] is None and job["spec"] and job["description"]
    ]
    movable = state.depend_on_zone(db, list({job["spec"] for job in unzoned}))
    exposed = [job["name"] for job in unzoned if job["spec"] in movable]
    if len(theirs) > 1:
        at_stake = f" That affects {some_of(exposed)}." if exposed else ""
        yield (problem if exposed else warning)(
            "zones",
            f"Processors are in different time zones ({some_of(theirs)}), so a job without p_timezone "
            f"follows whichever launched it last.{at_stake}",
            "Start every Processor with the same PGTZ, or give each job p_timezone.",
        )
    elif exposed and theirs != [mine]:
        yield warning(
            "zones",
            f"This session is in {mine}, but these jobs have no zone and follow the Processor's, "
            f"{theirs[0]}: {some_of(exposed)}.",
            f"Register them again with p_timezone := '{mine}', or the zone you mean.",
        )
    else:
        yield ok("zones", f"Jobs without a zone of their own are evaluated in {theirs[0]}.")
