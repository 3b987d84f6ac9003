"""What a release accepts keeps its meaning. The texts come from that release's own generators."""

import json
import subprocess
import sys

import psycopg
import pytest

pytestmark = pytest.mark.sandbox

# Runs in the release's tree. Prints SQL expressions: the differential test's, and edits as the fuzzer makes.
GENERATE = """
import json, random, sys
from datetime import datetime, timedelta
from hypothesis import HealthCheck, Phase, given, seed, settings
from verification import fuzz
from verification.differential.calendar_values import calendar_value
from verification.differential.cron_specs import cron_spec
from verification.differential.interval_specs import interval_spec
from verification.differential.subjects import literal

CALLS = {
    "value": "{}::pgrelay.schedule",
    "times": "pgrelay.daily({})",
    "days": "pgrelay.weekly({}, '02:30')",
    "month_days": "pgrelay.monthly({}, '02:30')",
    "day_times": "pgrelay.on_day_times(VARIADIC string_to_array({}, ';'))",
    "months": "pgrelay.in_months('every day at 02:30', {})",
    "zone": "pgrelay.in_zone('every day at 02:30', {})",
}
rounds, chance, found = int(sys.argv[1]), random.Random(1), []
for _ in range(rounds * 10):
    at = datetime(2027, 1, 1) + timedelta(seconds=chance.randrange(10**8))
    zone = chance.choice([None, "Europe/London", "UTC+3"])
    found += [cron_spec(chance, at).sql, calendar_value(chance, at, zone).sql, interval_spec(chance).sql]

@seed(1)
@settings(max_examples=rounds, database=None, deadline=None, phases=[Phase.generate],
          suppress_health_check=list(HealthCheck))
@given(fuzz.batches())
def add(batch):
    found.extend(CALLS.get(batch[0], "{}").format(literal(text.replace("\\r", " "))) for text in batch[1])

add()
json.dump(list(dict.fromkeys(found)), sys.stdout)
"""
MEANING = """
CREATE FUNCTION pg_temp.meaning(p_expression text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    v_spec text;
BEGIN
    EXECUTE 'SELECT ' || p_expression INTO v_spec;
    RETURN concat_ws(' | ', v_spec, ARRAY(SELECT pgrelay.preview(v_spec, 5, '2027-03-13 12:00Z')),
                     pgrelay._next_run(v_spec, '2099-10-31 23:59:59.999999Z'),
                     CASE WHEN p_expression LIKE '%pgrelay.%' THEN
                         concat_ws(' | ', pgrelay.to_schedule(v_spec),
                                   pgrelay.prev_run(v_spec, '2027-11-07 06:30Z'))
                     END);
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN NULL;
END $$;
SET TimeZone = 'America/New_York';
SET check_function_bodies = off;  -- As in a restore, since a misread zone may no longer be given anew.
SET client_min_messages = error
"""


def meanings(dsn, expressions):
    with psycopg.connect(dsn, autocommit=True) as db:
        db.execute(MEANING)
        return dict(db.execute("SELECT e, pg_temp.meaning(e) FROM unnest(%s::text[]) AS e", [expressions]))


def test_what_the_release_accepts_has_the_same_text_and_runs_now(release, empty_dsn, dsn, pytestconfig):
    rounds = 400 if pytestconfig.getoption("thorough") else 8
    command = [sys.executable, "-c", GENERATE, str(rounds)]
    output = subprocess.run(command, cwd=release.folder, env=release.env, capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    release.install(empty_dsn, "schedule")
    then = {
        text: meaning for text, meaning in meanings(empty_dsn, json.loads(output.stdout)).items() if meaning
    }
    now = meanings(dsn, list(then))
    print(f"{len(then):,} accepted by the release")
    assert len(then) > 40 * rounds
    assert [(text, then[text], now[text]) for text in then if then[text] != now[text]][:10] == []
