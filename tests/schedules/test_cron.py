import pytest

AFTER = "2026-12-25 00:00Z"


def runs(sql, spec, count=40):
    return sql.column("pgrelay.preview(%s, %s, %s)", spec, count, AFTER)


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("0 9 * JANUARY,Feb Monday-wed", "0 9 * 1,2 1-3"),
        ("0 9 * * 6-0", "0 9 * * 0,6"),
        ("0 9 * * fri-sun", "0 9 * * 0,5,6"),
        ("0 9 * * sun-sun", "0 9 * * 0"),
        ("0 9 * * 1/2", "0 9 * * 0,1,3,5"),
        ("50/4 9 * * *", "50,54,58 9 * * *"),
        ("0 9 */10 */5 *", "0 9 1,11,21,31 1,6,11 *"),
        ("0 9 l 4 *", "0 9 30 4 *"),
        ("0 9 1,$ 4 *", "0 9 1,30 4 *"),
        ("0 9 * * +1", "0 9 * * 1"),
        ("0 9 30 2 1", "0 9 * 2 1"),
        ("0 9 1 dec mon", "0 9 1 12 1"),
        ("\t00  09\u00a0* *\r\n*\n", "0 0 9 * * *"),
        ("@HOURLY", "0 * * * *"),
        (" @daily ", "0 0 * * *"),
        ("@midnight", "0 0 * * *"),
        ("@weekly", "0 0 * * 7"),
        ("@monthly", "0 0 1 * *"),
        ("@annually", "0 0 1 1 *"),
    ],
)
def test_other_spellings_mean_the_same(sql, typed, plain):
    assert runs(sql, typed) == runs(sql, plain) != []


def test_a_rule_may_wait_forty_years(sql):
    found = sql.column("pgrelay.preview('0 0 29 2 +mon', 3, '2045-01-01')")
    assert [run.year for run in found] == [2072, 2112, 2140]


@pytest.mark.parametrize(
    ("spec", "message", "hint"),
    [
        ("60 * * * * *", "second 60 is outside 0-59", "second, minute"),
        ("60 * * * *", "minute 60 is outside 0-59", "The fields are minute"),
        ("0 25 * * *", "hour 25 is outside 0-23", "The fields are minute"),
        ("0 0 0 * *", "day of month 0 is outside 1-31", "The fields are"),
        ("0 0 1 13 *", "month 13 is outside 1-12", "The fields are"),
        ("0 0 * * 8", "day of week 8 is outside 0-7", "The fields are"),
        ("0 0 * * Frday", 'day of week "Frday"', "The fields are"),
        ("0 \u00b2 * * *", 'hour "\u00b2"', "The fields are"),
        ("0 0 30 2 *", "never matches a real date", "L"),
        ("0 0 31 4,6 +1", "never matches a real date", "L"),
        ("0 22-2 * * *", 'hour range "22-2"', '"22-23,0-2"'),
        ("0 22-4/3 * * *", "runs backwards", '"22,1,4"'),
        ("0 0 * * FRI-MON", '"FRI-MON"', '"fri-sat,sun-mon"'),
        ("0 0 1 nov-jan *", "runs backwards", '"nov-dec,jan"'),
        ("*/0 * * * *", "outside 1-59", "write *"),
        ("*/90 * * * *", "outside 1-59", '"90 minutes"'),
        ("0 */24 * * *", "outside 1-23", '"24 hours"'),
        ("/5 * * * *", 'minute "/5"', '"*/5"'),
        ("0 0 ? * 1", 'day of month "?"', '"0 0 * * 1"'),
        ("0 12 * * ? *", '"?"', '"0 12 * * *"'),
        ("0 0 12 ? * MON", '"?"', '"0 0 12 * * MON"'),
        ("0 12 ? * 2-6 *", '"?"', "Sunday as 1"),
        ("0 0 * * 5#2", '"5#2"', "8-14 as the day of month and +fri"),
        ("0 0 * * 5L", '"5L"', "nth_dow('fri', times, -1)"),
        ("0 0 15W 1 1", '"15W"', "business_day"),
        ("0 0 L-2 * *", '"L-2"', "monthly"),
        ("0, 30 * * * *", "empty item", "without spaces"),
        ("@reboot", "not supported", "run_job_now"),
        ("@fortnightly", "no such macro", "@hourly"),
        ("*/5 * * *", "4 fields", '"*/5 * * * *"'),
        ("0 9 1 mon", "4 fields", "The fields are"),
        ("0 0 0 * * ? 2027", "7 fields", '"0 0 0 * * *"'),
    ],
)
def test_a_refusal_quotes_the_spec_names_the_fault_and_shows_the_way(sql, spec, message, hint):
    refusal = sql.refusal("pgrelay._next_run(%s)", spec)
    assert f'"{spec}"' in refusal.message_primary
    assert message in refusal.message_primary
    assert hint in refusal.message_hint
    for call in ("preview(%s)", "describe(%s)", "_spec_remarks(%s)", "_next_run_in(%s, now(), 'Japan')"):
        assert sql.refusal(f"pgrelay.{call}", spec).message_primary == refusal.message_primary


@pytest.mark.parametrize("spec", ["*/5 * * *", "/5", "5 *", "5 ? ? ?", "5 % % % %", "5 % %", "#5", "5 $"])
def test_a_mistyped_cron_spec_is_not_read_as_an_interval(sql, spec):
    assert sql.value("%s::text::interval = '5 seconds'", spec)
    assert spec in sql.refusal("pgrelay._next_run(%s)", spec).message_primary


def test_a_message_carries_no_control_characters(sql):
    message = sql.refusal("pgrelay._next_run(%s)", '0 \x1b[2J\\" * *\n*').message_primary
    assert message.startswith(r'invalid cron spec "0 \x1b[2J\" * *\n*": hour')


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("0 0 */2 * 1", ("warning", '"0 0 */2 * +1"')),
        ("0 0 0 13 * */2", ("warning", '"0 0 0 13 * +*/2"')),
        ("5", ("notice", "5 seconds")),
        ("04:30:00", ("notice", "4 hours 30 minutes")),
        ("1 hour 30", ("notice", "1 hour 30 seconds")),
        ("1h30", ("notice", "1 hour 30 seconds")),
        ("25 Dec 09:00", ("warning", "250 years")),
        ("1,5 hours", ("warning", "1 day 5 hours")),
        ("5:00 minutes", ("warning", "5 hours")),
        ("every day at 9am in zone +05:30", ("warning", "5:30 west of Greenwich")),
        *((spec, None) for spec in ("1 mon 2 days 04:05:06.7", "@ 1.5 Hours, 2 min", "P1DT2H", "1 decade")),
        *((spec, None) for spec in ("0 0 */2 * *", "0 0 */2 * +1", "0 0 13 * 5", "5s", "every day at 0430")),
    ],
)
def test_remarks_are_made_only_on_specs_that_are_easily_misread(sql, spec, expected):
    remarks = sql.connection.execute("SELECT * FROM pgrelay._spec_remarks(%s)", [spec]).fetchall()
    assert [remark.level for remark in remarks] == ([expected[0]] if expected else [])
    assert all(expected[1] in remark.message + remark.hint for remark in remarks)


@pytest.mark.parametrize(
    ("spec", "readings"),
    [
        ("0 11 1-7 1,4,7,10 1", ['"0 11 1-7 1,4,7,10 +1"', '"0 11 1-7/1 1,4,7,10 1"']),
        ("every 4M", ['"4 months"', '"4 minutes"']),
        ("05:40", ['"40 5 * * *"', '"5 hours 40 minutes"']),
        (
            "DTSTART:20280119T090000 RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10",
            ["20280119T090000", "20281029T090000"],
        ),
    ],
)
def test_a_spec_with_two_readings_draws_a_warning_with_both(sql, spec, readings):
    [remark] = sql.connection.execute("SELECT * FROM pgrelay.check_spec(%s)", [spec]).fetchall()
    assert remark.level == "warning"
    for reading in readings:
        assert reading in remark.message + remark.hint
        assert reading[0] != '"' or sql.column("level FROM pgrelay.check_spec(%s)", reading[1:-1]) == []


def test_a_weekday_before_a_time_is_never_quietly_an_interval(sql):
    if sql.connection.info.server_version >= 170000:
        assert "Mon 09:00" in sql.refusal("pgrelay._next_run('Mon 09:00')").message_primary
    else:
        assert sql.column("level || ': ' || message FROM pgrelay._spec_remarks('Mon 09:00')") == [
            'warning: spec "Mon 09:00" is read as an interval of 9 hours'
        ]


@pytest.mark.parametrize(
    ("zone", "words"),
    [("Etc/GMT-3", "3:00 east"), ("Etc/GMT+5", "5:00 west"), ("+5", ""), ("UTC+0", "")],
)
def test_a_zone_whose_sign_is_reversed_draws_a_warning(sql, zone, words):
    remarks = "message || hint FROM pgrelay._spec_remarks('@daily', pgrelay._checked_zone(%s))"
    assert [words in said for said in sql.column(remarks, zone)] == ([True] if words else [])


@pytest.mark.parametrize(
    "spec", ["0 9 * * MON - FRI", "0 3 * * * # nightly", "select * from t", "0 9 * * all"]
)
def test_a_hint_suggests_nothing_that_is_invalid_or_means_something_else(sql, spec):
    hint = sql.refusal("pgrelay._next_run(%s)", spec).message_hint
    assert '"' not in hint and "nth_dow" not in hint
