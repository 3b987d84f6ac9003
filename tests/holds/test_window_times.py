"""Reading a window's text, and when it opens and closes."""

import random
from datetime import datetime, time, timedelta
from itertools import islice

import pytest

from pg_relay_server.schedules.civil import END_US
from pg_relay_server.schedules.errors import SpecError
from pg_relay_server.schedules.windows import parse
from pg_relay_server.schedules.zones import Zone
from verification.reference import windows as reference
from verification.reference.zones import Zone as ReferenceZone

SAME = {
    "01:00-05:00": "1:00-5:00| 1am - 5am |1 AM to 5 A.M.|0100-0500|01.00\u201305.00|between 1am and 5am|"
    "daily 01:00-05:00|from 01:00 until 05:00 every day|mon-sun 01:00-05:00|01:00:00..05:00:00;",
    "sat,sun 22:00-06:00": "Sat, Sun 10pm-6am|weekends 22:00-6:00|Saturday and Sunday, 22:00 - 06:00|"
    "sat/sun 2200-0600|22:00-06:00 on weekends|sat-sun:\u00a022:00-06:00|sat 22:00-06:00, sun 22:00-06:00|"
    "sat 22:00 - sun 06:00\nsun 22:00 - mon 06:00|22:00-06:00 sat, 22:00-06:00 sun|Sat. & Sun. 22:00-06:00",
    "mon-fri 22:00-24:00; sat,sun 00:00-24:00": "weekdays 10pm-midnight, weekends|"
    "weekend; mon to fri 22:00-00:00|mon-fri 22:00-24:00 and sat, sun all day",
    "fri,sat,sun,mon 12:00-13:00": "fri-mon noon-1pm",
    "01:00-02:00; sat 10:00-12:00": "01:00-02:00, sat 10:00-12:00",
}
REFUSED = {
    " ; ": "names no time",
    "01:00": '"01:00" is not part of a range',
    "01:00-": "not part of a range",
    "01:00-03:00-05:00": "out of place",
    "1-5": "needs minutes, or am or pm",
    "1-5am": "needs minutes, or am or pm",
    "9:00-5:00": '"5:00" could be in the morning or after noon',
    "1:00-5:00pm": '"1:00" could be in the morning or after noon',
    "01:00-25:00": "outside 00:00:00-23:59:59",
    "03:00-03:00": "no time or a whole day",
    "01:00-05:00 UTC": "looks like a time zone",
    "01:00-05:00 Europe/Berlin": "looks like a time zone",
    "01:00-05:00+02": "looks like a time zone",
    "sta 01:00-05:00": '"sta" is not a day or a time',
    "0 1 * * *": "is not a day or a time",
    "22:00-06:00, sat": "not clear which days",
    "01:00-02:00 sat, 03:00-04:00": "not clear which days",
    "weekdays-sun": "several days",
    "fri 22:00 - sun midnight": "start or the end of its day",
}
ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Sao_Paulo", "Pacific/Apia"]
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
EPOCH, MINUTE = datetime(1970, 1, 1), timedelta(minutes=1)


def test_a_window_as_people_type_it_means_the_same():
    for plain, others in SAME.items():
        for text in others.split("|"):
            assert parse(text) == parse(plain), text


def test_an_unclear_window_is_refused_with_the_cause():
    for text, cause in REFUSED.items():
        with pytest.raises(SpecError) as refusal:
            parse(text)
        assert cause in refusal.value.message, text


def micros(instant):
    return (instant - EPOCH) // timedelta(microseconds=1)


def random_window(chance, change):
    """Half of its times and days are next to the wall time `change`."""
    stretches, texts = [], []
    for _ in range(chance.choice((1, 1, 2, 3))):
        near = [change + 15 * MINUTE * step for step in range(-8, 9)]
        anywhere = [change + 75 * MINUTE * step for step in range(19)]
        opens, closes = chance.sample(sorted({each.time() for each in near + anywhere}), 2)
        days = {(change.weekday() - chance.randrange(2)) % 7, *chance.sample(range(7), chance.randrange(7))}
        if chance.random() < 0.15:
            opens = closes = time()
        stretches.append(reference.Stretch(frozenset(days), opens, closes))
        times = f" {opens:%H:%M}-{closes:%H:%M}" if opens != closes else ""
        texts.append(",".join(DAYS[day] for day in days) + times)
    return stretches, "; ".join(texts)


@pytest.mark.parametrize("name", ZONES)
def test_windows_agree_with_the_reference_across_midnight_and_clock_changes(db, name):
    def offsets(*arguments):
        flat = db.execute("SELECT pgrelay._zone_offsets(%s, %s::int8, %s::int8)", arguments).fetchone()[0]
        return list(zip(flat[::2], flat[1::2], strict=True))

    chance, ours, theirs = random.Random(name), Zone(name, offsets), ReferenceZone(name)
    changes = [change for change in theirs.pytz_changes() if 2010 <= change.year <= 2012]
    for change in changes * 3:
        stretches, text = random_window(chance, theirs.wall(change - MINUTE) + MINUTE)
        seen = list(islice(reference.minutes(stretches, theirs, change - timedelta(hours=26)), 52 * 60))
        beyond_us = micros(seen[-1][0] + MINUTE)
        opens_us = closes_us = beyond_us
        for instant, is_open in reversed(seen):
            if is_open:
                closes_us = closes_us if opens_us == micros(instant + MINUTE) else micros(instant + MINUTE)
                opens_us = micros(instant)
            if instant.minute % 15 in (0, 14):
                found = parse(text).opening_at(micros(instant), ours)
                assert [min(each, beyond_us) for each in found] == [opens_us, closes_us], (text, instant)


def test_a_window_of_the_whole_week_never_closes():
    assert parse("weekdays; weekends").opening_at(10**15, Zone("UTC", None)) == (10**15, END_US)
