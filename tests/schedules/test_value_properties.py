"""Random values against a search that tries one day after another."""

from calendar import monthrange
from datetime import date, datetime, time, timedelta, timezone
from itertools import pairwise

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

DAY = timedelta(days=1)
NAMES = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
SEARCHED_DAYS = 200

quick = settings(
    max_examples=200, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
weekdays = st.integers(0, 6)
times = st.lists(st.times().map(lambda t: t.replace(microsecond=0, fold=0)), min_size=1, max_size=3)


def listed(items):
    return ",".join(map(str, items))


def is_nth(day, n, counts):
    month = [day.replace(day=number) for number in range(1, monthrange(day.year, day.month)[1] + 1)]
    counted = [other for other in month if counts(other)]
    return abs(n) <= len(counted) and counted[n - (n > 0)] == day


@st.composite
def rules(draw):
    """A constructor call, a day to start from, and a function that gives the times for any day."""
    start = draw(st.dates(date(1901, 1, 1), date(9998, 1, 1)))
    nearby = st.lists(st.integers(0, SEARCHED_DAYS).map(lambda days: start + DAY * days), max_size=30)
    at, weekday = draw(times), draw(weekdays)
    kind = draw(st.sampled_from(["on_day_times", "fortnightly", "monthly", "nth_dow", "business_day"]))
    if kind == "on_day_times":
        by_day = draw(st.dictionaries(weekdays, times, min_size=1))
        arguments = listed(f"'{NAMES[day]}={listed(its)}'" for day, its in by_day.items())
        base = lambda day: by_day.get(day.weekday())  # noqa: E731
    elif kind == "fortnightly":
        anchor = draw(st.dates(date(1900, 1, 1), date(9999, 12, 31)))
        arguments = f"'{NAMES[weekday]}', '{listed(at)}', '{anchor}'"
        base = lambda day: day.weekday() == weekday and (day - anchor).days % 14 < 7 and at  # noqa: E731
    elif kind == "monthly":
        numbers = draw(st.lists(st.integers(-31, 31).filter(bool), min_size=1, max_size=5))
        arguments = f"'{listed(numbers)}', '{listed(at)}'"
        base = lambda day: any(is_nth(day, n, bool) for n in numbers) and at  # noqa: E731
    elif kind == "nth_dow":
        n = draw(st.sampled_from([1, 2, 3, 4, 5, -1]))
        arguments = f"'{NAMES[weekday]}', '{listed(at)}', {n}"
        base = lambda day: is_nth(day, n, lambda other: other.weekday() == weekday) and at  # noqa: E731
    else:
        n, holidays = draw(st.integers(-23, 23).filter(bool)), draw(nearby)
        arguments = f"'{listed(at)}', {n}, '{{{listed(holidays)}}}'"
        base = lambda day: is_nth(day, n, lambda d: d.weekday() < 5 and d not in holidays) and at  # noqa: E731
    months = {1, *range(1, 13)} - draw(st.sets(st.integers(2, 12)))
    excepted = draw(nearby)
    call = f"pgrelay.in_months(pgrelay.{kind}({arguments}), '{listed(months)}')"
    call = f"pgrelay.except_dates({call}, '{{{listed(excepted)}}}')"
    return call, start, lambda day: (day.month in months and day not in excepted and base(day)) or []


@quick
@given(rule=rules(), start_time=st.times())
def test_nothing_is_skipped_and_nothing_is_added(sql, rule, start_time):
    call, start, times_on = rule
    after = datetime.combine(start, start_time, timezone.utc)
    until = datetime.combine(start + DAY * SEARCHED_DAYS, time.max, timezone.utc)
    days = [start + DAY * offset for offset in range(SEARCHED_DAYS + 1)]
    runs = {datetime.combine(day, at, timezone.utc) for day in days for at in times_on(day)}
    expected = sorted(run for run in runs if run > after)
    assert sql.column(f"pgrelay.runs_between({call}, %s, %s)", after, until) == expected
    found = sql.value(f"pgrelay.next_run({call}, %s)", after)
    assert found == expected[0] if expected else found is None or found > until


@quick
@given(rule=rules(), zone=st.sampled_from(["UTC", "America/Santiago", "Australia/Lord_Howe", "<-03>+03"]))
def test_runs_move_forward_prev_run_undoes_them_and_text_round_trips(sql, rule, zone):
    call, start, _ = rule
    text = sql.value(f"pgrelay.in_zone({call}, %s)::text", zone)
    assert sql.value("pgrelay.to_schedule(%s)", text) == text
    runs = sql.column("pgrelay.preview(%s, 6, %s)", text, start)
    for earlier, later in pairwise(runs):
        assert earlier < later == sql.value("pgrelay.next_run(%s, %s)", text, earlier)
        assert sql.value("pgrelay.prev_run(%s, %s)", text, later) == earlier


def test_a_fortnight_is_14_days_across_53_week_years(sql):
    runs = sql.column("pgrelay.runs_between(pgrelay.fortnightly('thu', '01:30'), '1990-01-01', '2110-01-01')")
    assert any(run.isocalendar().week == 53 for run in runs)
    assert {later - earlier for earlier, later in pairwise(runs)} == {14 * DAY}
