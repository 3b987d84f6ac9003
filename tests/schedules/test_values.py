"""The companion's constructors and its stored text."""

import pytest

# These texts are in users' tables. Add to the list; never change a text in it.
STORED = [
    ("daily('4:30')", "every day at 04:30", "2027-01-01 04:30"),
    ("daily('04:30:15')", "every day at 04:30:15", "2027-01-01 04:30:15"),
    ("weekdays('1700, 4:30')", "every mon-fri at 04:30,17:00", "2027-01-01 04:30"),
    ("weekends('12am')", "every sat,sun at 00:00", "2027-01-02 00:00"),
    ("weekly('Sat - MONDAY, wed', '12 PM')", "every mon,wed,sat,sun at 12:00", "2027-01-02 12:00"),
    (
        "on_day_times('tue=20:00', 'mon = 05:00', 'Tue,thu=17:30,20:00')",
        "every mon at 05:00 and every tue,thu at 17:30,20:00",
        "2027-01-04 05:00",
    ),
    ("fortnightly('sun', '0130')", "every other sun counting from 2001-01-07 at 01:30", "2027-01-03 01:30"),
    (
        "fortnightly('fri', '9am', '2030-01-05')",
        "every other fri counting from 2030-01-11 at 09:00",
        "2027-01-01 09:00",
    ),
    ("month_end('2330')", "every last day of the month at 23:30", "2027-01-31 23:30"),
    (
        "monthly('-2, 22,11, 2-4', '09:00')",
        "every 2nd-4th,11th,22nd,2nd last day of the month at 09:00",
        "2027-01-02 09:00",
    ),
    ("nth_dow('tue', '09:00', 2)", "every 2nd tue of the month at 09:00", "2027-01-12 09:00"),
    ("nth_dow('Friday', '09:00', -1)", "every last fri of the month at 09:00", "2027-01-29 09:00"),
    ("business_day('08:00', -3)", "every 3rd last business day of the month at 08:00", "2027-01-27 08:00"),
    (
        "business_day('08:00', 1, '{2027-01-04, 2027-01-01}')",
        "every 1st business day of the month at 08:00 with holidays 2027-01-01,2027-01-04",
        "2027-01-05 08:00",
    ),
    (
        "in_months(pgrelay.monthly('29', '06:00'), 'February')",
        "every 29th day of the month at 06:00 in feb",
        "2028-02-29 06:00",
    ),
    (
        "except_dates(pgrelay.in_months(pgrelay.in_zone(pgrelay.daily('0:30'), 'europe/berlin'), 'nov-mar'),"
        " '{2027-01-02}')",
        "every day at 00:30 in jan-mar,nov,dec except 2027-01-02 in zone Europe/Berlin",
        "2027-01-02 23:30",
    ),
    ("in_zone(pgrelay.daily('0:30'), '-7')", "every day at 00:30 in zone <-07>+07", "2027-01-01 07:30"),
]


@pytest.mark.parametrize(("call", "text", "first_run_of_2027"), STORED)
def test_stored_text_keeps_its_spelling_and_its_meaning(sql, call, text, first_run_of_2027):
    sql.set("DateStyle", "SQL, DMY")
    assert sql.value(f"pgrelay.{call}::text") == text
    assert sql.value("pgrelay.to_schedule(%s)", text) == text
    assert sql.value(
        "pgrelay.next_run(%s::text::pgrelay.schedule, '2027-01-01') = %s", text, first_run_of_2027
    )


@pytest.mark.parametrize(
    "typed",
    ["17:30", "1730", "17:30:00", "173000", "5:30pm", "5:30 PM", "05:30 p.m.", " 17 : 30 ", "17.30", "530pm"],
)
def test_a_time_may_be_typed_in_many_ways(sql, typed):
    assert sql.value("pgrelay.daily(%s)", f"{typed},{typed}") == "every day at 17:30"


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        ("  EVERY Monday  to Friday\nAT 5 pm , 4:30 ", "every mon-fri at 04:30,17:00"),
        ("every weekday at noon and midnight", "every mon-fri at 00:00,12:00"),
        ("every Mondays, Wednesday, and Fri at 9am", "every mon,wed,fri at 09:00"),
        ("every day at 9am in Asia/Tokyo in 12,1", "every day at 09:00 in jan,dec in zone Asia/Tokyo"),
        ("every day at 9am in jan-dec", "every day at 09:00"),
        ("every first Monday of the month at 9am", "every 1st mon of the month at 09:00"),
        ("every 1st and 15th of the month at 9am", "every 1st,15th day of the month at 09:00"),
        ("every -3--2 day of the month at 9am", "every 3rd last,2nd last day of the month at 09:00"),
        ("every last working day of the month at 9am", "every last business day of the month at 09:00"),
        ("every other Sun from 2027-1-1 at 9am", "every other sun counting from 2027-01-03 at 09:00"),
    ],
)
def test_typed_text_means_what_its_canonical_spelling_means(sql, typed, canonical):
    assert sql.value("pgrelay.to_schedule(%s)", typed) == canonical
    assert sql.value("%s::text::pgrelay.schedule::text", typed) == typed
    assert sql.column("pgrelay.preview(%s, 30)", typed) == sql.column("pgrelay.preview(%s, 30)", canonical)


def test_modifiers_replace_zone_and_months_and_add_dates(sql):
    value = "'every day at 09:00 in jan except 2027-02-01 in zone CET'"
    changed = (
        f"pgrelay.in_zone(pgrelay.in_months(pgrelay.except_dates({value}, '{{2027-02-02}}'), 'feb'), 'Japan')"
    )
    assert sql.value(changed) == "every day at 09:00 in feb except 2027-02-01,2027-02-02 in zone Japan"
    for no_dates in ("NULL", "'{}'"):
        assert sql.value(f"pgrelay.except_dates({value}, {no_dates}) = {value}")


@pytest.mark.parametrize(
    ("call", "quoted"),
    [
        *(
            (f"daily('{time}')", f'"{time}"')
            for time in ("24:00", "4:60", "4:5", "5", "13pm", "0am", "", "1 2:30")
        ),
        ("daily('04:30 17:00')", '"04:30 17:00"'),
        ("daily('04:30,')", '"04:30,"'),
        ("weekly('mon,funday', '04:30')", '"funday"'),
        ("weekly('1', '04:30')", '"1"'),
        ("fortnightly('mon,tue', '04:30')", '"mon,tue"'),
        ("fortnightly('mon', '04:30', 'infinity')", '"infinity"'),
        *(
            (f"monthly('{days}', '04:30')", f'"{days}"')
            for days in ("0", "32", "-32", "5-1", "2nd-last", "x")
        ),
        *((f"nth_dow('tue', '04:30', {n})", f'"{n}"') for n in (0, 6, -2, 2147483647)),
        *((f"business_day('04:30', {n})", f'"{n}"') for n in (0, 24, -24)),
        ("business_day('04:30', 1, '{1899-12-31}')", '"1899-12-31"'),
        ("except_dates(pgrelay.daily('04:30'), '{NULL}')", '"null"'),
        ("on_day_times('mon 05:00')", '"mon 05:00"'),
        ("on_day_times('mon=05:00', NULL)", "NULL"),
        ("in_zone(pgrelay.daily('04:30'), 'Mars/Olympus')", '"Mars/Olympus"'),
        ("in_zone(pgrelay.daily('04:30'), 'PDT')", '"PDT"'),
        ("in_months(pgrelay.daily('04:30'), 'smarch')", '"smarch"'),
        ("in_months(pgrelay.monthly('30', '04:30'), 'feb')", "never matches a real date"),
        ("in_months(pgrelay.business_day('04:30', 22), 'feb')", "never matches a real date"),
    ],
)
def test_a_bad_argument_is_refused_and_quoted(sql, call, quoted):
    refusal = sql.refusal(f"pgrelay.{call}")
    assert quoted in refusal.message_primary
    assert refusal.message_hint


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "does not have the form"),
        ("0 3 * * *", "does not have the form"),
        ("every day", "does not have the form"),
        ("every day at", "a time is missing"),
        ("every day at 25:00", '"25:00"'),
        ("every month at 03:00", "does not say which days"),
        ("every day at 03:00 at 04:00", "out of place"),
        ("every day at 03:00 in jan in feb", "out of place"),
        ("every day at 03:00 with holidays 2027-01-01", "only a business day"),
        ("every day at 03:00 except 2027-02-30", "does not exist"),
        ("every day at 03:00 in zone PDT", '"PDT"'),
        ("every day at 03:00 in zone Mars/Olympus", '"Mars/Olympus"'),
        ("every 30th day of the month at 03:00 in feb", "never matches a real date"),
    ],
)
def test_the_type_refuses_bad_text(sql, text, fault):
    assert fault in sql.refusal("%s::text::pgrelay.schedule", text).message_primary


def test_there_is_no_window_to_fall_out_of(sql):
    rare = "pgrelay.in_months(pgrelay.nth_dow('mon', '06:00', 5), 'feb')"
    dates = f"ARRAY(SELECT pgrelay.runs_between({rare}, '1900-01-01', %s)::date)"
    assert (
        sql.value(f"pgrelay.next_run(pgrelay.except_dates({rare}, {dates}), '1900-01-01')", "9000-01-01").year
        > 9000
    )
    assert (
        sql.value(f"pgrelay.prev_run(pgrelay.except_dates({rare}, {dates}), '9000-01-01')", "9000-01-01")
        is None
    )
    assert (
        "never matches" in sql.refusal(f"pgrelay.except_dates({rare}, {dates})", "infinity").message_primary
    )


def test_next_run_is_immutable_enough_for_a_generated_column(sql):
    sql.connection.execute("""
        CREATE TEMPORARY TABLE job (s pgrelay.schedule, last_run_at timestamptz,
            next_run_at timestamptz GENERATED ALWAYS AS (pgrelay.next_run(s, last_run_at)) STORED);
        INSERT INTO job VALUES ('every day at 09:00 in zone Asia/Tokyo', '2027-01-01')""")
    assert sql.value("next_run_at = '2027-01-02' FROM job")
