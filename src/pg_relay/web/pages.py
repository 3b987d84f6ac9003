"""What each page reads. Every list is filtered and cut to a page in SQL."""

import zoneinfo
from collections.abc import Callable
from functools import cache
from statistics import median

from pg_relay.client import coverage, events, holds, jobs, runs, state, workflows
from pg_relay.client.database import QueryFailed, Row
from pg_relay.failure import Failure
from pg_relay.web import plots, timeline, workflow_pages
from pg_relay.web.visit import NotFound, Page, Visit

PAGE_SIZE = 50
_LISTED_GAPS = 8
STRIP_RUNS = 20
_PLOTTED_RUNS = 100
_MOST_ON_OVERVIEW = 20
_JOB_FILTERS = ("failing", "running", "paused")


def overview(visit: Visit) -> Page:
    db = visit.db
    problems = db.rows(
        """SELECT *, count(*) FILTER (WHERE severity = 'problem') OVER () AS problems,
                  count(*) FILTER (WHERE severity = 'warning') OVER () AS warnings
           FROM pgrelay.problems LIMIT %(limit)s""",
        limit=max(visit.optional_number("problems") or 0, _MOST_ON_OVERVIEW),
    )
    try:
        running = jobs.running(db, limit=_MOST_ON_OVERVIEW + 1)
        failures = runs.find(db, failed=True, limit=5)
        processors = state.live_processors(db) if visit.sees_all else None
        subjects = [each["subject"] for each in problems]
        named = {job["name"]: job for job in jobs.named(db, subjects + [run["name"] for run in running])}
        has_jobs = bool(jobs.names(db, None, None, None, 1))
        query = "SELECT name FROM pgrelay.channels WHERE name = ANY (%(names)s::text[])"
        channels = {row["name"] for row in db.rows(query, names=subjects)}
    except QueryFailed:
        if not problems:
            raise
        # The problems can be read while our tables are locked, and then they say by whom.
        raise Failure(problems[0]["message"], problems[0]["hint"]) from None
    return Page(
        "overview",
        problems=problems,
        running=running[:_MOST_ON_OVERVIEW],
        more_running=len(running) > _MOST_ON_OVERVIEW,
        failures=failures,
        processors=processors,
        jobs=named,
        channels=channels,
        has_jobs=has_jobs,
    )


def job_list(visit: Visit) -> Page:
    only = visit.choice("only", _JOB_FILTERS)
    found, next_after = _page_of_jobs(visit, only)
    names = [job["name"] for job in found]
    strips = runs.latest_of_each(visit.db, names, STRIP_RUNS)
    plans = holds.plans(visit.db, names, jobs.default_zone(visit.db))
    return Page(
        "jobs",
        jobs=[holds.as_planned(job, plans) for job in found],
        notes=holds.pauses_and_freezes(visit.db),
        strips=strips,
        strip_runs=STRIP_RUNS,
        next_after=next_after,
        only=only,
        filters=_JOB_FILTERS,
    )


def _page_of_jobs(visit: Visit, only: str | None) -> tuple[list[Row], str | None]:
    """Also the name that the next page starts after, if there is one."""
    names = jobs.names(visit.db, visit.search(), only, visit.query.get("after"), PAGE_SIZE + 1)
    return jobs.named(visit.db, names[:PAGE_SIZE]), names[PAGE_SIZE - 1] if names[PAGE_SIZE:] else None


def job(visit: Visit) -> Page:
    db, name = visit.db, visit.text("name")
    found = jobs.one(db, name)
    recent = runs.find(db, name, limit=_PLOTTED_RUNS)
    good = [run["seconds"] for run in recent if run["status"] == "ok"]
    return Page(
        "job",
        job=found,
        options=list(jobs.options(found)),
        problems=jobs.problems(db, name, found["channel"]),
        running=jobs.running(db, name),
        next_runs=jobs.next_runs(db, found, 5, jobs.default_zone(db)),
        notes=[*map(holds.in_words, holds.held_runs(db, name)), *holds.pauses_and_freezes(db, name)],
        runs=recent,
        good_runs=len(good),
        usual=median(good) if good else None,
        plot=plots.durations(recent[::-1]) if recent else None,
        changes=jobs.changes(db, name, 10),
        coverage=_coverage(visit, found),
        grid=workflow_pages.grid(visit, name) if found["channel"] == workflows.CHANNEL else None,
    )


def _coverage(visit: Visit, job: Row) -> Row | None:
    db, name = visit.db, job["name"]
    record = coverage.of(db, name, _LISTED_GAPS)
    if record is None or not (record["uses_periods"] or record["backfill"]):
        return None
    return record | {"drawing": coverage.drawing(db, name), "slots": coverage.SLOTS}


def run_list(visit: Visit) -> Page:
    name, only = visit.query.get("name"), visit.choice("only", ["failed"])
    before = visit.optional_number("before")
    found = runs.find(visit.db, name, failed=bool(only), before=before, limit=PAGE_SIZE + 1)
    if name is not None and not found:
        jobs.one(visit.db, name)
    next_before = found[PAGE_SIZE - 1]["run_id"] if found[PAGE_SIZE:] else None
    return Page("runs", runs=found[:PAGE_SIZE], name=name, only=only, next_before=next_before)


def run(visit: Visit) -> Page:
    db, run_id = visit.db, visit.number("id")
    # In this order, so that a run that ends between the two is still found.
    active = next(iter(jobs.running(db, run_id=run_id)), None)
    ended = runs.one(db, run_id)
    found = ended or active
    if found is None or found["name"] is None:
        hint = "It may have been purged, or have succeeded in a job that logs only errors."
        raise NotFound(f"there is no run {run_id}", hint)
    if workflow_run_id := workflows.run_audited_in(db, run_id) if ended else found["workflow_run_id"]:
        return workflow_pages.run(visit, workflow_run_id)
    its_job = jobs.find(db, found["name"])
    return Page("run", run=found, has_ended=ended is not None, job=its_job)


def channel_list(visit: Visit) -> Page:
    offset = visit.optional_number("offset") or 0
    found = events.channels(visit.db, visit.search(), offset, PAGE_SIZE + 1)
    next_offset = offset + PAGE_SIZE if found[PAGE_SIZE:] else None
    return Page("channels", channels=found[:PAGE_SIZE], next_offset=next_offset)


def channel(visit: Visit) -> Page:
    found = events.channel(visit.db, visit.text("name"))
    shown = visit.choice("state", events.STATES) or ("failed" if found["failed"] else "waiting")
    listed = events.find(visit.db, found["name"], shown, visit.optional_number("before"), PAGE_SIZE + 1)
    return Page(
        "channel",
        channel=found,
        options=list(events.options(found)),
        states=events.STATES,
        shown=shown,
        events=listed[:PAGE_SIZE],
        next_before=listed[PAGE_SIZE - 1]["id"] if listed[PAGE_SIZE:] else None,
    )


def coming_day(visit: Visit) -> Page:
    found, next_after = _page_of_jobs(visit, "coming")
    day = timeline.coming_day(visit.db, found, jobs.default_zone(visit.db))
    drawn = [job for job in found if day.spans.get(job["name"])]
    return Page(
        "timeline", jobs=drawn, day=day, next_after=next_after, notes=holds.pauses_and_freezes(visit.db)
    )


def spec_tester(visit: Visit) -> Page:
    spec, after = visit.query.get("spec", "").strip(), visit.query.get("after", "").strip()
    zone = visit.query.get("zone", "").strip() or jobs.default_zone(visit.db)
    answer = None
    refusal: Failure | None = None
    try:
        answer = jobs.try_spec(visit.db, spec, zone, after or None, 10) if spec else None
    except QueryFailed as failure:
        if not (failure.sqlstate or "").startswith("22"):
            raise
        refusal = failure
    except Failure as failure:
        refusal = failure
    return Page(
        "spec", spec=spec, zone=zone, after=after, answer=answer, refusal=refusal, zones=_zone_names()
    )


@cache
def _zone_names() -> list[str]:
    """Only suggestions: the server decides what a zone is."""
    return [
        "UTC",
        *sorted(name for name in zoneinfo.available_timezones() if "/" in name and "Etc/" not in name),
    ]


PAGES: dict[str, Callable[[Visit], Page]] = {
    "/": overview,
    "/jobs": job_list,
    "/job": job,
    "/runs": run_list,
    "/run": run,
    "/workflow-run": lambda visit: workflow_pages.run(visit, visit.number("id")),
    "/channels": channel_list,
    "/channel": channel,
    "/timeline": coming_day,
    "/spec": spec_tester,
}
