"""A spec that easily means something else is warned of wherever it is typed, and while it is in use."""

import pytest

from pg_relay.install import DEFAULT_PARTS, install_script
from tests.jobs import call, column, listed, schedule, value

DOUBTFUL = "SELECT subject FROM pgrelay.problems WHERE kind = 'doubtful_spec' AND severity = 'warning'"
ZONES = {"+02": "2:00 east", "+2": "2:00 east", "-7": "7:00 west", "Etc/GMT+5": "5:00 west"}
PLACES = [
    "message FROM pgrelay.check_spec('every day at 9am in zone {}')",
    "message FROM pgrelay.check_spec('0 9 * * *', '{}')",
    "pgrelay.preview('CRON_TZ={} 0 9 * * *')",
    "pgrelay.preview('0 9 * * *', p_timezone := '{}')",
    "pgrelay.in_zone('FREQ=HOURLY', '{}')",
    """pgrelay.to_schedule('DTSTART;TZID="{}":20270101T090000 RRULE:FREQ=DAILY')""",
    "pgrelay.schedule_job('a', 'daily at 9am in zone {}', 'SELECT 1')",
    "pgrelay.schedule_job('b', '0 9 * * *', 'SELECT 1', p_timezone := '{}')",
    "pgrelay.describe(pgrelay.in_zone('FREQ=HOURLY', '{}'))",
]


def warnings(db):
    found = []
    db.add_notice_handler(lambda notice: found.append(notice.message_primary))
    return found


def test_an_offset_draws_a_true_warning_wherever_it_is_typed(db):
    said = warnings(db)
    for zone, side in ZONES.items():
        hours, minutes = side.split()[0].split(":")
        east_s = (int(hours) * 3600 + int(minutes) * 60) * (1 if "east" in side else -1)
        run = "SELECT extract(epoch FROM pgrelay._next_run('daily at noon in zone ' || %s, 'epoch'))"
        assert value(db, run, zone) == 12 * 3600 - east_s
        for place in PLACES:
            said.clear()
            answers = column(db, "SELECT " + place.format(zone))
            heard = map(str, answers) if "describe" in place or "check_spec" in place else said
            assert sum(f"{side} of Greenwich" in words for words in heard) == 1, (zone, place)


def test_a_cast_and_a_named_zone_say_nothing(db):
    said = warnings(db)
    db.execute("SELECT pgrelay.next_run('every day at 9am in zone +5'::pgrelay.schedule)")
    for zone in ("Europe/Berlin", "UTC", "EST5EDT", "Etc/GMT0", "<+02>-02", "JST-9", "+00:00"):
        for place in PLACES:
            answers = column(db, "SELECT " + place.format(zone))
            assert "check_spec" not in place or not answers
    assert said == []


@pytest.mark.parametrize(
    ("call_", "count"),
    [
        ("daily('5:00 and 6:00 pm')", 1),
        ("on_day_times('mon=9am, 5:30', 'tue=6pm')", 1),
        ("weekly('fri', 'midnight')", 1),
        ("daily('9:00 and 5:30 pm, 05:00, midnight')", 0),
        ("on_day_times('mon=5:00', 'tue=6pm')", 0),
        ("preview('every day at 9am', p_timezone := 'America/New_York')", 1),
        ("preview('daily at 9am in Asia/Tokyo', p_timezone := 'asia/tokyo')", 0),
    ],
)
def test_constructors_and_preview_warn(db, call_, count):
    said = warnings(db)
    db.execute(f"SELECT pgrelay.{call_}")
    assert len(said) == count, said


def test_check_spec_gives_rows_and_never_raises(db):
    def levels(*arguments):
        rows = call(db, "check_spec", *arguments)
        assert all(row.message and row.hint for row in rows)
        return [row.level for row in rows]

    assert levels("0 3 * * *") == levels("manual") == levels("daily", " europe/berlin ") == []
    assert levels("5") == ["notice"]
    assert levels("DTSTART:20200101T000000Z RRULE:FREQ=DAILY;COUNT=1") == ["warning"]
    for arguments in ([None], [""], ["0 25 * * *"], ["x" * 70_000], ["daily", "Mars"], ["TZ=A/b @daily"]):
        assert levels(*arguments) == ["error"]


def test_a_job_is_doubtful_until_its_spec_is_mended(db):
    schedule(db, "fine", "5")
    schedule(db, "job", "every day at 9am", timezone="America/New_York")
    assert column(db, DOUBTFUL) == ["job"]
    assert listed(db).timezone == value(db, "SELECT timezone FROM pgrelay.jobs WHERE name = 'job'") == "UTC"
    call(db, "alter_job", "job", '{"spec": "0 9 * * *"}')
    assert (column(db, DOUBTFUL), listed(db).timezone) == ([], "America/New_York")
    call(db, "alter_job", "job", '{"spec": "1 day 09:00"}')
    assert column(db, DOUBTFUL) == ["job"]
    call(db, "unschedule_job", "job")
    assert column(db, DOUBTFUL) == []


def test_an_upgrade_finds_the_doubts_in_stored_jobs(db):
    schedule(db, "stored", "1 day 09:00")
    schedule(db, "fine")
    db.execute("UPDATE pgrelay.queue SET doubt = NULL; UPDATE pgrelay._installed_part SET digest = ''")
    db.execute(install_script(DEFAULT_PARTS))
    assert column(db, DOUBTFUL) == ["stored"]
