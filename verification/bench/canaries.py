"""An admin's jobs and workflows, each due every second, whose SQL notes when it began."""

import time
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from verification.bench.results import check

if TYPE_CHECKING:  # The tests run without the benchmark's packages.
    from verification.bench.stage import Database

_JOBS, _WORKFLOWS = 25, 5
_JOB, _FIRST_STEP, _SECOND_STEP = range(3)
# Until each has run once, and so has a connection and loaded code.
_WARM_UP_SECONDS = 1.2
_LEAST_SHARE = 0.6

_SET_UP = f"""
    CREATE TABLE canary (
        kind integer, number integer, at timestamptz DEFAULT clock_timestamp(),
        due timestamptz DEFAULT current_setting('pgrelay.scheduled_for')::timestamptz);
    GRANT INSERT ON canary TO pgrelay;
    CREATE FUNCTION pg_temp.note(kind integer, number integer) RETURNS text LANGUAGE sql
    RETURN format('INSERT INTO canary (kind, number) VALUES (%s, %s)', kind, number);

    SELECT pgrelay.schedule_job('canary ' || i, '1 second', pg_temp.note({_JOB}, i),
                                p_start_at := now() + interval '1 second' * i / {_JOBS})
    FROM generate_series(1, {_JOBS}) AS i;
    SELECT pgrelay.schedule_workflow(
        'canary workflow ' || i, '1 second',
        ARRAY[pgrelay.step('first', pg_temp.note({_FIRST_STEP}, i)),
              pgrelay.step('second', pg_temp.note({_SECOND_STEP}, i))],
        p_start_at := now() + interval '1 second' * (i - 0.5) / {_WORKFLOWS})
    FROM generate_series(1, {_WORKFLOWS}) AS i"""
_NOTES = "SELECT kind, number, date_part('epoch', due), date_part('epoch', at) FROM canary"


class Note(NamedTuple):
    kind: int
    number: int
    due: float
    at: float


class Lateness(NamedTuple):
    """In milliseconds."""

    job: list[float]
    first_step: list[float]
    next_step: list[float]


def start(db: "Database") -> None:
    db.execute(_SET_UP)
    time.sleep(_WARM_UP_SECONDS)


def stop(db: "Database") -> list[Note]:
    db.execute("""SELECT pgrelay.pause_job(job_name) FROM pgrelay.queue WHERE job_name LIKE 'canary %'""")
    time.sleep(0.1)  # For those that had begun to commit.
    return [Note(*row) for row in db.execute(_NOTES)]


def lateness(noted: list[Note], began: float, ended: float) -> Lateness:
    """Of what began between two instants. What was still waiting at the end counts with its wait so far."""
    starts: defaultdict[int, dict[tuple[int, float], float]] = defaultdict(dict)
    for note in noted:
        if note.at < ended:
            starts[note.kind][note.number, note.due] = note.at

    def from_due(kind: int, count: int, what: str) -> list[float]:
        waits = [at - due for (_, due), at in starts[kind].items() if at >= began]
        check(f"{what} that kept running", len(waits) >= _LEAST_SHARE * count * (ended - began), True)
        for each in range(1, count + 1):
            next_due = max((due + 1 for number, due in starts[kind] if number == each), default=began)
            if next_due < ended:
                waits.append(ended - next_due)
        return [1000 * wait for wait in waits]

    second = starts[_SECOND_STEP]
    between = [(at, second.get(run, ended)) for run, at in starts[_FIRST_STEP].items()]
    return Lateness(
        from_due(_JOB, _JOBS, "one-second jobs"),
        from_due(_FIRST_STEP, _WORKFLOWS, "one-second workflows"),
        [1000 * (later - earlier) for earlier, later in between if later >= began],
    )
