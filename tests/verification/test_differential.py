"""A quick slice of `make verify`, and proof that it notices a wrong answer."""

from datetime import datetime, timedelta

import psycopg
import pytest

from verification.differential.cases import make_cases
from verification.differential.compare import compare
from verification.differential.sessions import SESSIONS
from verification.differential.survey import survey_zones

SEED = 2


@pytest.fixture(scope="module")
def surveys(server):
    return survey_zones(server.dsn())


def replace_next_run(db, body):
    db.execute(f"""
        ALTER FUNCTION pgrelay._next_run RENAME TO real_next_run;
        CREATE FUNCTION pgrelay._next_run(spec text, after timestamptz) RETURNS timestamptz
        LANGUAGE plpgsql AS $$ BEGIN {body} END $$
    """)


@pytest.mark.parametrize("zone", SESSIONS)
def test_the_engine_agrees_with_the_reference(dsn, surveys, zone):
    cases = make_cases(SEED, zone, 4000, surveys)
    comparison = compare(dsn, cases, surveys)
    assert not comparison.wrong, "\n\n".join(map(str, comparison.examples))
    assert comparison.compared == cases.count
    assert len(cases.by_form) == 7
    assert {"skip_past", "last_within", "whole_periods"} < cases.by_call.keys()


def test_a_seed_decides_the_cases(surveys):
    first, again, other = (make_cases(seed, "CET", 200, surveys).copy_text for seed in (1, 1, 2))
    assert first == again != other


def test_summer_time_after_2037_comes_from_the_server_and_is_noted(surveys):
    survey, july = surveys["America/New_York"], datetime(2040, 7, 1)
    assert survey.zone.offset(july) == timedelta(hours=-4)
    assert survey.corrected_between(july, july)
    assert not survey.corrected_between(datetime(1970, 1, 1), datetime(2020, 1, 1))


def test_a_mismatch_is_shrunk_to_one_statement_that_shows_it(db, dsn, surveys):
    replace_next_run(
        db,
        """RETURN pgrelay.real_next_run(spec, after)
                  + CASE WHEN spec LIKE '%*/%' THEN interval '1 microsecond' ELSE '0' END;""",
    )
    comparison = compare(dsn, make_cases(SEED, "CET", 1000, surveys), surveys, examples=1)
    [mismatch] = comparison.examples
    assert comparison.wrong > 1
    assert mismatch.statement.count("*/") == 1
    assert mismatch.statement.endswith("FROM set_config('TimeZone', 'UTC', true) AS timezone;")
    [(answer,)] = db.execute(mismatch.statement)
    assert mismatch.got == f"{answer.replace(tzinfo=None)}+00" != mismatch.expected


@pytest.mark.parametrize("body", ["RETURN NULL;", "RAISE division_by_zero;"])
def test_nulls_and_errors_are_mismatches(db, dsn, surveys, body):
    cases = make_cases(SEED, "UTC", 1000, surveys)
    replace_next_run(db, body)
    assert compare(dsn, cases, surveys, examples=0).wrong


def test_accepting_an_invalid_spec_is_a_mismatch(db, dsn, surveys):
    replace_next_run(
        db, "RETURN pgrelay.real_next_run(spec, after); EXCEPTION WHEN OTHERS THEN RETURN after;"
    )
    [mismatch] = compare(dsn, make_cases(SEED, "UTC", 2000, surveys), surveys, examples=1).examples
    assert "22023" in mismatch.expected
    with pytest.raises(psycopg.errors.InvalidParameterValue):
        db.execute(mismatch.statement.replace("._next_run", ".real_next_run"))


def test_an_engine_that_never_answers_fails_the_comparison(db, dsn, surveys):
    replace_next_run(db, "PERFORM pg_sleep(3600);")
    with pytest.raises(TimeoutError):
        compare(dsn, make_cases(SEED, "UTC", 200, surveys), surveys, patience_s=1)
