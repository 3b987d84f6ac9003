"""A zone that PostgreSQL would misread is refused wherever it is given. What is stored keeps its times."""

import json

import psycopg
import pytest

from pg_relay.install import install_script
from tests.jobs import call, column, schedule, value

OUTLOOK = "(UTC-05:00) Eastern Time (US & Canada)"
# The text, and the spelling that its refusal gives.
MISREAD = {
    OUTLOOK: "America/New_York",
    "(GMT+05:30) Chennai, Kolkata, Mumbai, New Delhi": "Asia/Kolkata",
    "(UTC+00:00) Dublin, Edinburgh, Lisbon, London": "Europe/London",
    "(UTC+04:30) Kabul": "<+04:30>-04:30",
    "Eastern Standard Time": "America/New_York",
    "GMT+0100": "<+01>-01",
    "utc-3": "<-03>+03",
    "+05:30": "<+05:30>-05:30",
    "-0100": "<-01>+01",
    "5.30": "<+05:30>-05:30",
    "<+02>+02": "<+02>-02",
    "Etc/UTC+2": "<+02>-02",
    "EST-5": "America/New_York",
    "CET+1": "Europe/Berlin",
    "CET-1CEST": "Europe/Berlin",
    "CET+1CEST,M3.5.0,M10.5.0/3": "Europe/Berlin",
    "Europe/Berlin2": "Europe/Berlin",
}
AS_ARGUMENT = [
    "preview('0 9 * * *', p_timezone := %s)",
    "in_zone('FREQ=HOURLY', %s)",
    "schedule_job('new', '0 9 * * *', 'SELECT 1', p_timezone := %s)",
    "schedule_job('new', '1 hour', 'SELECT 1', p_settings := jsonb_build_object('TimeZone', %s::text))",
    "schedule_once('new', now(), 'SELECT 1', p_settings := jsonb_build_object('timezone', %s::text))",
    "schedule_workflow('new', '@daily', ARRAY[pgrelay.step('a', 'SELECT 1')], p_timezone := %s)",
    "alter_job('job', jsonb_build_object('timezone', %s::text))",
]
IN_SPEC = ["_next_run(%s)", "preview(%s)", "to_schedule(%s)", "schedule_job('new', %s, 'SELECT 1')"]
IN_SPEC += ["alter_job('job', jsonb_build_object('spec', %s::text))"]
DOUBTFUL = "SELECT subject FROM pgrelay.problems WHERE kind = 'doubtful_spec' ORDER BY 1"


def hint(db, query, *arguments):
    with pytest.raises(psycopg.errors.InvalidParameterValue) as refusal:
        db.execute(query, arguments)
    return refusal.value.diag.message_hint or ""


def test_it_is_refused_with_the_right_spelling_wherever_it_is_given(db):
    schedule(db, "job", "0 9 * * *")
    for zone, spelling in MISREAD.items():
        for place in AS_ARGUMENT:
            assert f'"{spelling}"' in hint(db, f"SELECT pgrelay.{place}", zone), (zone, place)
        specs = [f'DTSTART;TZID="{zone}":20270104T090000 RRULE:FREQ=WEEKLY']
        specs += [f"CRON_TZ={zone} 0 9 * * *", f"daily at 9am in zone {zone}"] * (" " not in zone)
        for spec in specs:
            for place in IN_SPEC:
                assert f'"{spelling}"' in hint(db, f"SELECT pgrelay.{place}", spec), (spec, place)
            assert [row.level for row in call(db, "check_spec", spec)] == ["error"]
        assert [row.level for row in call(db, "check_spec", "@daily", zone)] == ["error"]
        assert call(db, "check_spec", "@daily", spelling) == []
    assert column(db, "SELECT name FROM pgrelay.jobs") == ["job"]


@pytest.mark.parametrize(
    ("zone", "utc_hour"),
    [("<+01>-01", 11), ("<-03>+03", 15), ("JST-9", 3), ("EST5EDT", 16), ("CET-1CEST,M3.5.0,M10.5.0/3", 10)],
)
def test_a_posix_rule_that_says_what_it_means_is_accepted(db, zone, utc_hour):
    noon = "SELECT pgrelay.preview('0 12 * * *', 1, '2027-07-01Z', %s) AT TIME ZONE 'UTC'"
    assert value(db, noon, zone).hour == utc_hour


def test_every_name_in_the_zone_database_is_accepted(db):
    names = "SELECT name FROM pg_timezone_names WHERE name ~ '[0-9]'"
    assert len(column(db, f"SELECT pgrelay._checked_zone(name) FROM ({names}) AS n")) > 30


def test_the_sessions_own_zone_is_honoured(db):
    db.execute("SET TimeZone = 'UTC+3'")
    schedule(db, "job", "0 12 * * *")
    runs = "SELECT next_run_at, pgrelay._next_run(spec), pgrelay.preview(spec, 1) FROM pgrelay.jobs"
    assert [at.timestamp() % 86400 for at in db.execute(runs).fetchone()] == [15 * 3600] * 3
    assert column(db, DOUBTFUL) == []


def test_the_pg_cron_functions_refuse_it(db):
    db.execute(install_script("cron"))
    db.execute("SET cron.timezone = 'GMT+8'")
    assert "<+08>-08" in hint(db, "SELECT cron.schedule('job', '0 9 * * *', 'SELECT 1')")
    survey = json.dumps({"timezone": "GMT+8", "jobs": []})
    assert "<+08>-08" in hint(db, "SELECT pgrelay._pg_cron_stage(%s, true, '{}', NULL)", survey)


def test_a_stored_value_keeps_its_times_and_can_be_mended(db):
    said = []
    db.add_notice_handler(lambda notice: said.append(notice.message_hint))
    text = f'DTSTART;TZID="{OUTLOOK}":20270104T090000 RRULE:FREQ=DAILY;BYMONTH=1'
    db.execute("CREATE TABLE report (s pgrelay.schedule, as_text text, next_run_at timestamptz)")
    db.execute("INSERT INTO report VALUES (%s::text, %s)", [text, text])
    assert said == ['Write "America/New_York".']
    hour = "SELECT extract(hour FROM next_run_at AT TIME ZONE 'UTC') FROM report"
    for name in ("s", "as_text"):
        db.execute("UPDATE report SET next_run_at = '2020-01-01'")
        db.execute("SELECT pgrelay.claim_due(NULL::report, 1, %s, 'next_run_at', NULL, NULL)", [name])
        assert value(db, hour) == 4
    assert "America/New_York" in hint(db, "SELECT pgrelay._next_run(%s)", text)
    db.execute("UPDATE report SET s = pgrelay.in_zone(s, 'America/New_York')")
    db.execute("SELECT pgrelay.reschedule('report')")
    assert value(db, hour) == 14


def test_a_typed_time_is_not_read_with_its_sign_reversed(db):
    assert '09:00+0100"' in hint(db, "SELECT pgrelay._checked_time('2027-01-04 09:00 GMT+0100')")
    for text in ("2027-01-04 09:00+0100", "2027-01-04 08:00 UTC+00:00", "2027-01-04 09:00 Etc/GMT-1"):
        assert value(db, "SELECT pgrelay._checked_time(%s) = '2027-01-04 08:00Z'", text)
