"""Each action calls one SQL function, and returns a sentence that says what came of it."""

from collections.abc import Iterator
from contextlib import contextmanager

from psycopg.errors import Diagnostic

from pg_relay.client import coverage, events, holds
from pg_relay.client.database import Database, Row
from pg_relay.client.wording import counted, duration, some_of

_DISMISSED_AT_ONCE = 500
_PARTS_NAMED = 5


def trigger(db: Database, name: str) -> str:
    notices = _notices_of(db, "SELECT * FROM pgrelay.run_job_now(%(name)s)", name=name)
    return " ".join([f'Queued a run of "{name}".', *notices, *holds.for_a_manual_run(db, name)])


def start_workflow(db: Database, name: str, given: str | None) -> str:
    """`given` is its input, as JSON."""
    query = "SELECT pgrelay.start_workflow(%(name)s, %(input)s::jsonb) AS id"
    with writing_with_notices(db) as notices:
        run_id = db.row(query, name=name, input=given)["id"]
    return " ".join([f'Started run {run_id} of "{name}".', *notices, *holds.for_a_manual_run(db, name)])


def signal(db: Database, run_id: int, name: str, value: str | None) -> str:
    query = "SELECT pgrelay.signal_workflow(%(id)s::bigint, %(name)s, %(value)s::jsonb) AS is_new"
    is_new = _call(db, query, id=run_id, name=name, value=value)["is_new"]
    return f'Sent "{name}" to run {run_id}.' if is_new else f'Run {run_id} had been sent "{name}" already.'


def pause(db: Database, name: str) -> str:
    _call(db, "SELECT * FROM pgrelay.pause_job(%(name)s)", name=name)
    return f'Paused "{name}".'


def resume(db: Database, name: str) -> str:
    _call(db, "SELECT * FROM pgrelay.resume_job(%(name)s)", name=name)
    return f'Resumed "{name}".'


def stop(db: Database, name: str) -> str:
    notices = _notices_of(db, "SELECT * FROM pgrelay.stop_job(%(name)s)", name=name)
    return f'Job "{name}" was not running.' if notices else f'Stopped the run of "{name}".'


def backfill(
    db: Database, name: str, start: str | None, end: str | None, *, again: bool = False, dry_run: bool = False
) -> str:
    """`start` and `end` are the edges of the time. Without `end`, that is the job's latest occurrence."""
    asked = {"name": name, "start": start, "end": end, "again": again}
    with db.writing():
        plan = coverage.plan(db, _PARTS_NAMED, **asked)
        if not dry_run:
            query = "SELECT pgrelay.backfill(%(name)s, %(start)s, %(end)s, %(again)s, p_exact := true)"
            db.row(query, **asked)
    if not plan["runs"]:
        return f'No period of "{name}" lies in that time.'
    parts = some_of([f"{part['from']} to {part['to']}" for part in plan["parts"]], total=plan["part_count"])
    said = (
        f'{"Would queue" if dry_run else "Queued"} {counted(plan["runs"], "run")} of "{name}", for {parts}.'
    )
    if plan["seconds_left_out"]:
        said += f" That leaves out {duration(plan['seconds_left_out'])}, which is covered or running."
    if plan["resumes"]:
        said += f" That resumes {counted(plan['resumes'], 'failed run')}, and repeats no step that succeeded."
    return said


def dismiss_gap(db: Database, name: str, start: str, end: str) -> str:
    query = "SELECT pgrelay.dismiss_gap(%(name)s, tstzrange(%(start)s, %(end)s)) AS had_any"
    had_any = _call(db, query, name=name, start=start, end=end)["had_any"]
    return f'Dismissed the gap of "{name}".' if had_any else f'Job "{name}" has no gap there.'


def cancel_backfill(db: Database, name: str) -> str:
    ended = _call(db, "SELECT pgrelay.cancel_backfill(%(name)s) AS ended", name=name)["ended"]
    return f'Ended the backfill of "{name}".' if ended else f'Job "{name}" has no backfill.'


def pause_channel(db: Database, name: str) -> str:
    _call(db, "SELECT pgrelay.pause_channel(%(name)s)", name=name)
    return f'Paused channel "{name}".'


def resume_channel(db: Database, name: str) -> str:
    _call(db, "SELECT pgrelay.resume_channel(%(name)s)", name=name)
    return f'Resumed channel "{name}".'


def retry(db: Database, run_or_event_id: int) -> str:
    notices = _notices_of(db, "SELECT pgrelay.retry(%(id)s::bigint)", id=run_or_event_id)
    return " ".join([f"Queued {run_or_event_id} again.", *notices])


def resume_workflow(db: Database, run_id: int, start: str | None = None, skip: str | None = None) -> str:
    query = "SELECT pgrelay.retry_workflow(%(id)s::bigint, %(start)s, %(skip)s::text[])"
    notices = _notices_of(db, query, id=run_id, start=start, skip=None if skip is None else [skip])
    return " ".join([f"Resumed run {run_id}.", *notices])


def cancel_workflow(db: Database, run_id: int) -> str:
    ended = _call(db, "SELECT pgrelay.cancel_workflow(%(id)s::bigint) AS ended", id=run_id)["ended"]
    return f"Cancelled run {run_id}." if ended else f"Run {run_id} was already over."


def retry_events(db: Database, channel: str, failed_after: str | None = None) -> str:
    query = "SELECT pgrelay.retry_events(%(channel)s, %(after)s::timestamptz) AS count"
    count = _call(db, query, channel=channel, after=failed_after)["count"]
    return f'Queued {counted(count, "failed event")} of "{channel}" again.'


def dismiss(db: Database, event_id: int) -> str:
    dismissed = _dismiss(db, [event_id])
    return f"Dismissed event {event_id}." if dismissed else f"Event {event_id} is not a failed event."


def dismiss_events(db: Database, channel: str) -> str:
    """A page at a time, newest first, so that no statement outlasts the dashboard's timeout."""
    count, before = 0, None
    while ids := events.find_ids(db, channel, "failed", before, _DISMISSED_AT_ONCE):
        count, before = count + _dismiss(db, ids), ids[-1]
    return f'Dismissed {counted(count, "failed event")} of "{channel}".'


def _dismiss(db: Database, ids: list[int]) -> int:
    """Only while they are failed: one that someone has retried since is left to run."""
    query = """SELECT count(*) FILTER (WHERE pgrelay.cancel(id)) FROM pgrelay.events
               WHERE id = ANY (%(ids)s::bigint[]) AND state = 'failed'"""
    return int(_call(db, query, ids=ids)["count"])


def _call(db: Database, query: str, **arguments: object) -> Row:
    with db.writing():
        return db.row(query, **arguments)


def _notices_of(db: Database, query: str, **arguments: object) -> list[str]:
    with writing_with_notices(db) as notices:
        db.row(query, **arguments)
    return notices


@contextmanager
def writing_with_notices(db: Database) -> Iterator[list[str]]:
    """As db.writing(). The list gathers what the server remarks meanwhile, as sentences."""
    notices: list[str] = []

    def listen(notice: Diagnostic) -> None:
        notices.append(" ".join(filter(None, [f"Note: {notice.message_primary}.", notice.message_hint])))

    with db.writing() as connection:
        connection.execute("SET LOCAL client_min_messages = notice")
        connection.add_notice_handler(listen)
        try:
            yield notices
        finally:
            connection.remove_notice_handler(listen)
