"""Texts that are valid, or nearly, for each thing that the fuzzer feeds."""

import re
from datetime import datetime
from pathlib import Path

from hypothesis import strategies as st


def choice(words: str) -> st.SearchStrategy[str]:
    return st.sampled_from(words.split("|"))


def joined(separator: str, *parts: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    return st.tuples(*parts).map(lambda drawn: separator.join(filter(None, drawn)))


def several(item: st.SearchStrategy[str], separator: str = ",") -> st.SearchStrategy[str]:
    return st.lists(item, min_size=1, max_size=3).map(separator.join)


def numbers(low: int, high: int) -> st.SearchStrategy[str]:
    return st.integers(low, high).map(str)


def cron_field(low: int, high: int, extras: str = "*") -> st.SearchStrategy[str]:
    number = numbers(low, high)
    span = st.tuples(number, number).map(lambda ends: "-".join(sorted(ends, key=int)))
    stepped = joined("/", st.just("*") | span | number, numbers(1, high))
    return st.just("*") | several(number | span | stepped | choice(extras))


def optional(lead: str, rest: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    return st.just("") | joined(" ", st.just(lead), rest)


DAY = choice("mon|Tuesday|WED|thurs|fri|sat|sunday")
DAYS = several(DAY | joined("-", DAY, DAY) | choice("day|weekdays|weekend"))
TIMES = several(choice("4:30|04:30|0000|2359|02:30:15|5pm|12:30 AM|noon|1.30"))
MONTHS = several(choice("jan|February|feb|apr-jun|nov-feb|sept|12"))
MONTH_DAYS = several(numbers(-31, 31) | choice("last|2nd last|1st-5th|30th|-3--1"))
DATE = st.dates().map(str) | choice("2027-03-14|1900-01-01|9999-12-31|2028-02-29")
ZONE = choice(
    "Europe/Berlin|Asia/Tokyo|cet|-7|5.5|JST-9|Etc/GMT+5|<+0545>-05:45|CET-1CEST,M3.5.0,M10.5.0/3|"
    "AAA167BBB-167,J1,J9|UTC+3|GMT+0100|(UTC-05:00) Eastern Time (US & Canada)"
)
UNIT = choice("us|ms|s|minutes|hours|day|weeks|mon|months|y|decades|millennia|ago")
PATTERN = st.one_of(
    several(joined(" ", st.just("every"), DAYS, st.just("at"), TIMES), " and "),
    joined(" ", st.just("every other"), DAY, optional("counting from", DATE), st.just("at"), TIMES),
    joined(" ", st.just("every"), MONTH_DAYS, st.just("day of the month at"), TIMES),
    joined(" ", st.just("every"), choice("1st|second|5th|last"), DAY, st.just("of the month at"), TIMES),
    joined(
        " ",
        *(st.just("every"), numbers(-23, 23), st.just("business day of the month at"), TIMES),
        optional("with holidays", several(DATE)),
    ),
)
CRON = choice("@daily|@hourly|@reboot|@every 5m") | joined(
    " ",
    *(st.just("") | cron_field(0, 59), cron_field(0, 59), cron_field(0, 23), cron_field(1, 31, "L|$|31")),
    *(cron_field(1, 12, "feb|jan-mar"), joined("", choice("|+"), cron_field(0, 7, "sat-sun|MON"))),
)
INTERVAL = choice("P1Y2M3DT4H|1-2 3 4:05:06|@ 5 minutes|04:30|infinity|0.000001") | several(
    joined(" ", numbers(-40, 400) | st.integers().map(str), UNIT), " "
)
VALUE = joined(
    " ", PATTERN, optional("in", MONTHS), optional("except", several(DATE)), optional("in zone", ZONE)
)
ZONED_CRON = joined(
    " ", joined("=", choice("CRON_TZ|TZ|cron_tz"), ZONE), CRON, optional("except", several(DATE))
)


def part(name: str, item: st.SearchStrategy[str]) -> st.SearchStrategy[str]:
    return joined("=", st.just(name), item)


STAMP = st.datetimes(datetime(1900, 1, 1)).map("{:%Y%m%dT%H%M%S}".format) | choice(
    "20270104T090000|20270314T023000|20111230T120000Z|19000101T000000|99991231T235959|20280229"
)
RULE_PART = st.one_of(
    part("INTERVAL", numbers(1, 15) | choice("86399|100000")),
    part("COUNT", numbers(1, 400) | choice("2147483647")),
    part("UNTIL", STAMP),
    part("WKST", choice("SU|MO|TH")),
    part("BYDAY", several(choice("MO|TU|WED|SU|1FR|-1SA|+5MO|53TH"))),
    *(
        part(name, several(numbers(0, most)))
        for name, most in (("BYHOUR", 23), ("BYMINUTE", 59), ("BYSECOND", 60))
    ),
    *(
        part(name, several(numbers(-most, most)))
        for name, most in (("BYMONTHDAY", 31), ("BYYEARDAY", 366), ("BYWEEKNO", 53), ("BYSETPOS", 5))
    ),
    part("BYMONTH", several(numbers(1, 12) | choice("FEB"))),
)
FREQUENCY = part("FREQ", choice("SECONDLY|MINUTELY|HOURLY|DAILY|WEEKLY|MONTHLY|YEARLY|yearly"))
ZONED = st.just("") | part(";TZID", choice("Europe/Berlin|America/New_York|Pacific/Apia|<-03>+03|UTC+3"))
RULE = joined(
    " ",
    joined("", st.just("DTSTART"), ZONED, st.just(":"), STAMP),
    joined(";", joined("", choice("RRULE:|"), FREQUENCY), several(RULE_PART, ";")),
    st.just("") | several(joined("", choice("EXDATE|RDATE"), ZONED, st.just(":"), several(STAMP)), "\n"),
) | joined("; ", FREQUENCY, several(RULE_PART, "; "))
# The texts of the tests: free English, and the spellings of other tools.
_LINES = (
    (Path(__file__).parents[1] / "tests/schedules/spellings.txt").read_text(encoding="utf-8").splitlines()
)
SPELLING = st.sampled_from(
    [re.split("  [=~!]  ", line)[0].replace(r"\n", "\n") for line in _LINES if line and line[0] != "#"]
)
CLOCK = choice("01:00|22:30|5am|11:15 PM|noon|midnight|24:00|0600|2.30|02:00:30")
STRETCH = joined("", CLOCK, choice("-| to | \u2013 "), CLOCK)
WINDOW = several(
    joined(" ", st.just("") | DAYS, several(STRETCH))
    | joined(" ", STRETCH, choice("on|"), DAYS)
    | joined(" ", DAY, CLOCK, st.just("-"), DAY, CLOCK)
    | DAYS,
    "; ",
)
NAME_PATTERN = several(choice("*|%|?|_|\\|\\*|\\_|nightly|tenant_7|\u00e9| "), "")
GRAMMARS = {
    "cron": CRON,
    "interval": INTERVAL,
    "value": VALUE,
    "zoned_cron": ZONED_CRON,
    "rrule": RULE,
    "spelling": SPELLING,
    "times": TIMES,
    "days": DAYS,
    "day_times": several(joined("=", DAYS, TIMES), ";"),
    "month_days": MONTH_DAYS,
    "months": MONTHS,
    "zone": ZONE,
    "window": WINDOW,
    "name_pattern": NAME_PATTERN,
}
