"""What holds for every form of spec, whoever calls and however their session is set."""

import pytest

from pg_relay.cli.install import psycopg_client
from pg_relay.install import install
from tests.support import open_connection, temporary_database

SPECS = ["0 3 * * *", "1 day", "every day at 03:00 in zone Asia/Kolkata"]


@pytest.mark.parametrize("year", [1900, 1969, 1999, 2026, 2300, 9998])
@pytest.mark.parametrize("spec", ["0 0 1 1 *", "every 1st day of the month at 00:00 in jan"])
def test_strictly_after_holds_to_the_microsecond(sql, spec, year):
    new_year = f"{year + 1}-01-01 00:00Z"
    for before in ("1 day", "1 microsecond"):
        query = "pgrelay._next_run(%s, %s::timestamptz - %s::interval) = %s"
        assert sql.value(query, spec, new_year, before, new_year)
    assert sql.value("pgrelay._next_run(%s, %s) IS DISTINCT FROM %s", spec, new_year, new_year)
    assert sql.value("pgrelay._next_run(%s, %s) = %s", spec, f"{year}-06-01", new_year)


@pytest.mark.parametrize("spec", SPECS)
def test_nothing_runs_after_year_9999(sql, spec):
    assert sql.value("pgrelay._next_run(%s, '9999-12-31 23:00')", spec) is None


@pytest.mark.parametrize(
    "after", ["1899-06-01 00:00:00+00", "10000-06-01 00:00:00+00", "infinity", "-infinity"]
)
def test_an_instant_outside_the_years_is_refused(sql, after):
    for call in ("_next_run('1 day', %s)", "prev_run('every day at 03:00', %s)"):
        assert (
            f'"{after}" is outside the years 1900 to 9999'
            in sql.refusal(f"pgrelay.{call}", after).message_primary
        )


def test_null_in_null_out(sql):
    calls = ["_next_run(NULL)", "_next_run('bad', NULL)", "_next_run_in(NULL, now(), NULL)", "describe(NULL)"]
    calls += ["next_run(NULL)", "prev_run(NULL)", "next_run('every day at 03:00', NULL)", "daily(NULL)"]
    calls += ["fortnightly(NULL, '03:00')", "business_day('03:00', NULL)", "except_dates(NULL, '{}')"]
    assert [sql.value(f"pgrelay.{call}") for call in calls] == [None] * len(calls)
    assert sql.column("pgrelay.preview(NULL)") == sql.column("pgrelay.preview('@daily', NULL)") == []


@pytest.mark.parametrize("zone", ["CET", "JST-9", "<-07>+07", "-7", "5.5", "INTERVAL '-08:00'", "japan"])
def test_a_zone_means_what_the_setting_means(sql, zone):
    by_argument = sql.value("pgrelay.preview('0 12 * * *', 1, '2027-07-01 20:00Z', %s)", zone)
    by_value = sql.value(
        "pgrelay.next_run(pgrelay.in_zone(pgrelay.daily('noon'), %s), '2027-07-01 20:00Z')", zone
    )
    sql.set("TimeZone", zone)
    assert sql.value("%s::timestamptz::time::text", by_argument) == "12:00:00"
    assert sql.value("pgrelay._next_run('0 12 * * *', '2027-07-01 20:00Z') = %s", by_argument)
    assert by_value == by_argument


def test_the_same_question_gets_a_new_answer_in_a_new_zone(sql):
    hours = []
    for zone in ("UTC", "Asia/Tokyo", "UTC"):
        sql.set("TimeZone", zone)
        hours.append(
            sql.value("pgrelay._next_run('0 12 * * *', '2027-01-01 00:00Z') AT TIME ZONE 'UTC'").hour
        )
    assert hours == [12, 3, 12]


def test_zones_are_checked_and_spelt_by_the_server(sql):
    assert sql.value("pgrelay._checked_zone('europe/BERLIN')") == "Europe/Berlin"
    for call in (
        "_checked_zone(%s)",
        "_next_run_in('5 minutes', now(), %s)",
        "preview('@daily', 1, now(), %s)",
    ):
        assert '"Mars/Olympus"' in sql.refusal(f"pgrelay.{call}", "Mars/Olympus").message_primary
    for call in ("_next_run", "describe"):
        refusal = sql.refusal(f"pgrelay.{call}('every day at 03:00 in zone Mars/Olympus')")
        assert '"Mars/Olympus"' in refusal.message_primary


def test_no_setting_leaks_into_the_transaction(sql):
    sql.set("IntervalStyle", "iso_8601")
    settings = "array_agg(name || setting ORDER BY name) FROM pg_settings WHERE name NOT LIKE 'plp%'"
    with sql.connection.transaction():
        before = sql.value(settings)
        for spec in SPECS:
            assert sql.value("pgrelay._next_run_in(%s, now(), 'Asia/Tokyo') > now()", spec)
        assert sql.value(settings) == before


def test_any_role_may_call_under_any_search_path(db):
    db.execute("""
        CREATE SCHEMA trap;
        GRANT USAGE ON SCHEMA trap TO PUBLIC;
        CREATE FUNCTION trap.current_setting(text) RETURNS text RETURN 'Asia/Tokyo';
        CREATE FUNCTION trap.to_timestamp(float8) RETURNS timestamptz RETURN timestamptz 'epoch';
        CREATE FUNCTION trap.interval_send(interval) RETURNS bytea RETURN NULL::bytea;
        CREATE FUNCTION trap.yes(text, text) RETURNS boolean RETURN true;
        CREATE OPERATOR trap.= (FUNCTION = trap.yes, LEFTARG = text, RIGHTARG = text);
        CREATE DOMAIN trap.text AS integer;
        SET TimeZone = 'Europe/London'; SET search_path = trap, pg_catalog; SET ROLE pg_monitor""")
    for spec, hour in zip(SPECS, (3, 0, 21), strict=True):
        found = db.execute(
            "SELECT pgrelay._next_run(%(s)s, '2027-01-01'), pgrelay.preview(%(s)s, 1, '2027-01-01') AS first,"
            " pgrelay.describe(%(s)s)",
            {"s": spec},
        ).fetchone()
        assert (found[0].year, found[0].hour, found[0]) == (2027, hour, found.first)
    value = "pgrelay.except_dates(pgrelay.in_zone(pgrelay.on_day_times('mon=1am'), 'CET'), '{2026-12-28}')"
    assert db.execute(f"SELECT pgrelay.prev_run({value}, '2027-01-01')").fetchone()[0].day == 21


def test_the_per_row_calls_are_inlined(sql):
    for call in ("next_run(s, now())", "_next_run(s::text, now())"):
        query = f"EXPLAIN VERBOSE SELECT pgrelay.{call} FROM unnest('{{}}'::pgrelay.schedule[]) AS s"
        assert "pgrelay._engine(" in str(sql.connection.execute(query).fetchall())


def test_input_past_a_limit_is_refused_and_input_at_it_is_not(sql):
    assert sql.value("pgrelay._next_run(rpad('0 3 * * *', 1000)) > now()")
    assert sql.value("pgrelay.next_run(rpad('every day at 03:00', 65536)) > now()")
    assert sql.value("count(*) FROM pgrelay.preview('* * * * * *', 100000)") == 100_000
    for call, limit in [
        ("_next_run(rpad('0 3 * * *', 1001))", "1,000 characters"),
        ("_next_run(repeat(' ', 2000) || '5 minutes')", "1,000 characters"),
        ("_next_run(rpad('every day at 03:00', 65537))", "64 KiB"),
        ("next_run(rpad('every day at 03:00', 65537))", "64 KiB"),
        ("daily(repeat('03:00,', 1000000))", "64 KiB"),
        (
            "except_dates('every day at 03:00', ARRAY(SELECT current_date + generate_series(1, 6000)))",
            "64 KiB",
        ),
        ("preview('@daily', 100001)", "100,000"),
        ("preview('@daily', -1)", "100,000"),
        ("runs_between('every day at 03:00', now(), 'infinity')", "100,000"),
    ]:
        message = sql.refusal(f"pgrelay.{call}").message_primary
        assert limit in message
        assert len(message) < 400


def test_refusals_quote_text_in_a_latin1_database(server):
    with temporary_database(server.dsn(), "ENCODING LATIN1 LOCALE 'C' TEMPLATE template0") as dsn:
        install(psycopg_client(dsn), "schedule")
        with open_connection(dsn) as db, pytest.raises(Exception, match='"f\u00e9vr"') as caught:
            db.execute("SELECT pgrelay._next_run('0 0 1 f\u00e9vr *')")
    assert caught.value.sqlstate == "22023"


@pytest.mark.parametrize(
    ("spec", "english"),
    [
        ("* * * * *", "Every minute"),
        ("*/10 * * * * *", "Every 10 seconds"),
        ("*/25 * * * *", "At minutes 0, 25 and 50 of every hour"),
        ("@hourly", "Every hour, on the hour"),
        ("0 */2 * * *", "Every 2 hours, on the hour"),
        ("0 3 * * *", "At 03:00 every day"),
        ("*/15 9-17 * * 1-5", "Every 15 minutes of hours 9 to 17 on Monday to Friday"),
        ("0 0 13 * 5", "At 00:00 on the 13th day of the month and on every Friday"),
        ("0 0 13 * +5", "At 00:00 on the 13th day of the month if it is a Friday"),
        ("0 9 1-31 * 1", "At 09:00 every day"),
        ("30 0 9 1,L 1-3 *", "At 09:00:30 on the 1st and last day of the month, in January to March"),
        ("1 day", "Every day"),
        ("90 minutes", "Every 1 hour 30 minutes"),
        ("1 month -1 day 0.25 s", "Every 1 month minus 1 day 0.25 seconds"),
        ("every weekend at 9am, 5pm", "At 09:00 and 17:00 on Saturday and Sunday (UTC)"),
        ("every mon at 0500 and every tue at 0600", "At 05:00 on Monday; at 06:00 on Tuesday (UTC)"),
        ("every other sun at 0130", "At 01:30 on every other Sunday, counting from 2001-01-07 (UTC)"),
        (
            "every last business day of the month at 08:00 with holidays 2027-12-31 in dec in zone CET",
            "At 08:00 on the last business day of the month, in December, with holidays on 2027-12-31 (CET)",
        ),
        (
            "every 2nd tue of the month at 09:00 except 2027-03-09",
            "At 09:00 on the 2nd Tuesday of the month, except on 2027-03-09 (UTC)",
        ),
    ],
)
def test_describe(sql, spec, english):
    assert sql.value("pgrelay.describe(%s)", spec) == english


def test_a_malformed_call_to_the_engine_does_not_change_later_answers(sql):
    sql.value(r"pgrelay._engine('@daily', '\x00' || timestamptz_send('2030-01-01'), 'UTC', false, '{}')")
    assert sql.value("pgrelay._next_run('@daily', '2027-01-01') = '2027-01-02'")


@pytest.mark.parametrize(
    "spec", ["0 9 * * 1,4", "*/20 * * * *", "every last day of the month at 23:30", "5 hours"]
)
def test_remembered_answers_are_those_worked_out_afresh(sql, spec):
    sql.set("TimeZone", "Europe/Berlin")
    sql.value("setseed(0.5)")
    agreements = """count(*) FILTER (WHERE pgrelay._next_run(%s, at) = (SELECT pgrelay.preview(%s, 1, at)))
        FROM (SELECT timestamptz '1999-11-01' + floor(random() * 20000) * interval '10 minutes' AS at
              FROM generate_series(1, 3000)) AS instants"""
    assert sql.value(agreements, spec, spec) == 3000
