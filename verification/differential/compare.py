"""Put a zone's cases to the engine, inside the server."""

from dataclasses import dataclass
from pathlib import Path

import psycopg

from verification.differential.cases import Cases
from verification.differential.chains import make_chain
from verification.differential.sessions import SESSIONS
from verification.differential.shrink import Mismatch, shrink
from verification.differential.survey import Surveys

_COMPARE = """
SELECT id, compared, wrong, first_call, first_at AT TIME ZONE 'UTC'
FROM chain, pg_temp.compare(subject, calls, instants, expected, occurrences)
ORDER BY id
"""
_TIMEOUT = "20min"


@dataclass(frozen=True)
class Comparison:
    compared: int
    wrong: int
    examples: list[Mismatch]


def compare(dsn: str, cases: Cases, surveys: Surveys, examples: int = 3) -> Comparison:
    """Count the evaluations and the wrong ones, and shrink the first few of those."""
    session = SESSIONS[cases.zone]
    with psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute(f"SET jit = off; SET statement_timeout = '{_TIMEOUT}'")
        connection.execute(Path(__file__).with_suffix(".sql").read_text())
        with connection.cursor().copy("COPY chain FROM STDIN") as copy:
            copy.write(cases.copy_text)
        session.apply(connection)
        rows = connection.execute(_COMPARE, binary=True).fetchall()

    mismatches = []
    for index, _, _, call, at in [row for row in rows if row[2]][:examples]:
        chain = make_chain(cases.seed, cases.zone, index, surveys)
        probe = next(probe for probe in chain.probes if (probe.call, probe.at) == (call, at))
        mismatches.append(shrink(dsn, session, chain, probe, surveys))
    return Comparison(sum(row[1] for row in rows), sum(row[2] for row in rows), mismatches)
