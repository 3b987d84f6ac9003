"""What keeps jobs from starting, in sentences: pauses, freezes, windows, and the runs that are held."""

from pg_relay.client.database import Database, Row, instant

_MOST_FREEZES = _MOST_HELD = 10
_WHAT = {"schedule": "The run", "manual": "A manual run", "retry": "A retry", "backfill": "A backfill"}


def held_runs(db: Database, name: str | None) -> list[Row]:
    """Oldest first. Steps that wait for the same thing are one row, and `runs` counts them."""
    return db.rows(
        """SELECT name, cause, min(step) AS step, min(workflow_run_id) AS workflow_run_id,
                  min(due_at) AS due_at, until, reason, hint, count(*) AS runs
           FROM pgrelay._held_runs(%(name)s) GROUP BY name, cause, until, reason, hint
           ORDER BY min(due_at), name LIMIT %(most)s""",
        name=name,
        most=_MOST_HELD,
    )


def in_words(held: Row, *, with_name: bool = False) -> str:
    what = f'Step "{held["step"]}" in run {held["workflow_run_id"]}' if held["step"] else _WHAT[held["cause"]]
    what += f' of "{held["name"]}"' if with_name else ""
    others = f" So do {held['runs'] - 1:,} more." if held["runs"] > 1 else ""
    return f"{what}, due {_time(held['due_at'])}, waits{_until(held['until'])}: {held['reason']}.{others}"


def plans(db: Database, names: list[str], default_zone: str) -> dict[str, Row]:
    """For those of the jobs that have a window or a freeze."""
    rows = db.rows(
        """SELECT p.name, p."window", EXISTS (
                      SELECT FROM pgrelay.freezes AS f WHERE f.name = ANY (p.freezes) AND f.state = 'in force'
                  ) AS is_frozen, nullif(pgrelay._start_of(
                      j.next_run_at, j.spec, coalesce(j.timezone, %(zone)s), p.shift, p."window", p.frozen),
                  'infinity') AS starts_at
           FROM pgrelay._plans(%(names)s::text[]) AS p JOIN pgrelay.jobs AS j USING (name)
           WHERE j.name = ANY (%(names)s::text[]) AND num_nonnulls(p."window", p.frozen) > 0""",
        names=names,
        zone=default_zone,
    )
    return {row["name"]: row for row in rows}


def as_planned(job: Row, planned: dict[str, Row]) -> Row:
    """A row for a list, with its window, and with the time at which its next run will really start."""
    plan = planned.get(job["name"])
    if plan is None:
        return job
    state = "frozen" if job["state"] == "scheduled" and plan["is_frozen"] else job["state"]
    return job | {"state": state, "window": plan["window"], "next_run_at": plan["starts_at"]}


def pauses_and_freezes(db: Database, name: str | None = None, *, with_booked: bool = True) -> list[str]:
    """Those that hold every job, or with a `name` that one."""
    said = []
    if paused_until := db.row("SELECT pgrelay._paused_until() AS until")["until"]:
        said.append(f"Everything is paused{_until(paused_until)}.")
    freezes = db.rows(
        """SELECT name, lower(during) AS starts, upper(during) AS ends, jobs, state FROM pgrelay.freezes
           WHERE (state = 'in force' OR (state = 'booked' AND %(booked)s))
             AND (%(name)s::text IS NULL
                  OR name IN (SELECT unnest(freezes) FROM pgrelay._plans(ARRAY[%(name)s::text])))
           ORDER BY during, name LIMIT %(most)s""",
        name=name,
        booked=with_booked,
        most=_MOST_FREEZES,
    )
    for each in freezes:
        whom = (
            "it" if name else "every job" if each["jobs"] == "%" else f'the jobs that match "{each["jobs"]}"'
        )
        holds = (
            f"holds {whom}"
            if each["state"] == "in force"
            else f"will hold {whom} from {_time(each['starts'])}"
        )
        said.append(f'Freeze "{each["name"]}" {holds}{_until(each["ends"]) or " until it is dropped"}.')
    return said


def for_a_manual_run(db: Database, name: str) -> list[str]:
    """What will keep a manual run waiting, and what it does not wait for."""
    job = db.row(
        """SELECT j.paused, j."window", j.requires, (
                      SELECT c.name FROM pgrelay.channels AS c
                      WHERE c.name = coalesce(j.channel, 'pg_relay.adhoc') AND c.paused) AS paused_channel
           FROM (SELECT) AS one LEFT JOIN pgrelay.jobs AS j ON j.name = %(name)s""",
        name=name,
    )
    in_the_way = pauses_and_freezes(db, name, with_booked=False)
    if job["paused_channel"]:
        in_the_way.append(f'Channel "{job["paused_channel"]}" is paused.')
    if in_the_way:
        return ["It has to wait.", *in_the_way]
    said = [f'It starts once "{other}" has covered its period.' for other in job["requires"] or ()]
    if job["paused"]:
        said.append("The job itself stays paused.")
    if job["window"]:
        said.append(f'A manual run does not wait for the window "{job["window"]}".')
    return said


def _time(text: str) -> str:
    return instant(text).isoformat(" ", "seconds")


def _until(text: str | None) -> str:
    return f" until {_time(text)}" if text and text != "infinity" else ""
