"""`pg_relay jobs`."""

from datetime import datetime

import click

from pg_relay.cli import options
from pg_relay.cli.terminal import STATUS_STYLES, Output, Span, database, status_word
from pg_relay.client import holds, state
from pg_relay.client.database import Row, instant
from pg_relay.client.jobs import default_zone
from pg_relay.client.wording import duration

# Below this many columns a terminal has no room for the spec beside its meaning.
_WIDE = 120


@click.command()
@options.dsn_and_json("jobs")
@options.timezone("jobs")
def jobs(dsn: str | None, as_json: bool, timezone: str | None) -> None:
    """List the jobs, with their next and last runs."""
    with database(dsn) as db:
        zone = default_zone(db)
        db.use_zone(timezone)
        found, session = state.jobs(db), state.session(db)
        zoned = {job["spec"] for job in found if job["timezone"] and job["description"]}
        own_zone = state.have_own_zone(db, list(zoned))
        plans = {} if as_json else holds.plans(db, [job["name"] for job in found], zone)
        notes = holds.pauses_and_freezes(db)
    output, now = Output(), instant(session["now"])
    if as_json:
        output.json(found)
        return
    # The description of such a spec already names its zone.
    found = [job | {"timezone": None} if job["spec"] in own_zone else job for job in found]
    found = [holds.as_planned(job, plans) for job in found]
    if not output.is_terminal:
        headers = ["Job", "State", "Next run", "Last run", "Result", "Runs", "Spec", "Schedule"]
        output.table(headers, [_plain_row(output, job, now) for job in found])
    elif found:
        wide = output.width >= _WIDE
        headers = ["Job", *["Spec"] * wide, "Schedule", "Next run", "Last run", ""]
        output.table(headers, [_row(output, job, now, wide) for job in found])
        output.line()
        output.line((f"Times are in {session['timezone']}.", "dim"))
    else:
        output.line(f'There are no jobs in database "{db.name}". Add one with pgrelay.schedule_job().')
    output.notes(notes)


def _row(output: Output, job: Row, now: datetime, wide: bool) -> list[Span]:
    next_run = status_word(job["state"])
    if job["state"] == "scheduled" and job["next_run_at"]:
        due = instant(job["next_run_at"])
        next_run = (output.time(due, now), "yellow" if (now - due).total_seconds() > 60 else "")
    age = ""
    if job["last_run_at"]:
        age = f"{duration(abs(now - instant(job['last_run_at'])).total_seconds())} ago"
    name = (job["name"], STATUS_STYLES["error"] if job["last_status"] == "error" else "")
    spec = [(_spec(job), "dim")] * wide
    return [name, *spec, _schedule(job), next_run, status_word(job["last_status"]), (age, "dim")]


def _plain_row(output: Output, job: Row, now: datetime) -> list[Span]:
    times = [output.time(instant(at), now) if at else "-" for at in (job["next_run_at"], job["last_run_at"])]
    result = job["last_status"] or "-"
    return [job["name"], job["state"], *times, result, str(job["run_count"]), _spec(job), _schedule(job)]


def _spec(job: Row) -> str:
    return " ".join((job["spec"] or "-").split())


def _schedule(job: Row) -> str:
    description: str = job["description"] or _spec(job)
    description += f", within {' '.join(job['window'].split())}" if job.get("window") else ""
    return f"{description} ({job['timezone']})" if job["timezone"] else description
