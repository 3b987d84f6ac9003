import pytest

INTERVALS = [
    *(
        "90 minutes",
        "1 day",
        "1 month",
        "1 year 2 mons 3 days 04:05:06.789",
        "1 month -1 day",
        "1 day -1 hour",
    ),
    *("1 day 2 hours 30 minutes", "@ 5 minutes", "@ 1 day 2 hours", "P1DT2H", "1h30m", "1.5 weeks", "5"),
    *("04:30", "1-2", "3 4:05:06", "1-2 3 4:05:06", "1 microsecond", "1 mon 2 days", "1 Day, 2 HOURS"),
    *("1 5 hours 3 minutes", "-5 minutes ago", "-1 day 30 hours"),
]


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Australia/Lord_Howe", "Pacific/Apia", "UTC+3"])
def test_an_interval_adds_as_postgresql_adds_it(sql, zone):
    sql.set("TimeZone", zone)
    checked, wrong = sql.connection.execute(
        """
        SELECT count(*), array_agg(spec || ' after ' || at)
                         FILTER (WHERE pgrelay._next_run(spec, at) IS DISTINCT FROM at + spec::interval)
        FROM unnest(%s::text[]) AS spec,
             unnest('{2027-02-14, 2027-03-13, 2027-10-07, 2027-11-06, 2027-04-03, 2027-10-02, 2011-11-30,
                      2011-12-29, 2028-01-30, 1900-01-02, 1969-12-31, 2106-02-06,
                      9997-12-31}'::timestamptz[]) AS day,
             generate_series(day + '0.999999 s', day + '27 hours', '45 minutes') AS at
        """,
        [INTERVALS],
    ).fetchone()
    assert checked > 10_000
    assert wrong is None


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ("0", "not positive"),
        ("-5 minutes", "not positive"),
        ("5 minutes ago", "not positive"),
        ("1 month -28 days", "could fail to move forward"),
        ("-1 month 31 days", "could fail to move forward"),
        ("1 day -23 hours", "could fail to move forward"),
        ("20000 years", "longer than"),
        ("infinity", "infinity"),
        ("-infinity", "infinity"),
        ("99999999999999999999 days", "not a cron expression, an interval"),
        ("5 minuts", "not a cron expression, an interval"),
        (" \n", "empty"),
    ],
)
def test_an_interval_that_may_not_move_forward_is_refused(sql, spec, reason):
    assert reason in sql.refusal("pgrelay._next_run(%s)", spec).message_primary


@pytest.mark.parametrize("style", ["sql_standard", "iso_8601", "postgres_verbose"])
def test_intervalstyle_changes_nothing(sql, style):
    sql.set("IntervalStyle", style)
    assert sql.value("pgrelay._next_run('-1 30:00:00', '2027-01-01') = '2027-01-01 06:00'")
    assert sql.value("current_setting('IntervalStyle')") == style


def test_an_interval_moves_forward_where_a_zone_lost_a_day(sql):
    sql.set("TimeZone", "Pacific/Apia")
    assert sql.value("at + '2 days -30 hours' < at FROM (VALUES (timestamptz '2011-12-29 12:00')) AS v (at)")
    assert sql.value("pgrelay._next_run('2 days -30 hours', '2011-12-29 12:00') > '2011-12-29 12:00'")
