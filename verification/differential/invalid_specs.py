"""Generate specs and constructor calls with exactly one thing wrong, for each documented refusal."""

from datetime import datetime
from random import Random

from verification.differential.cron_specs import FIELDS, WEEKDAY, cron_fields
from verification.differential.subjects import Invalid, literal


def invalid_spec(random: Random, target: datetime) -> Invalid:
    kind = random.choices(["field", "count", "date", "interval", "value", "zone"], [10, 2, 1, 2, 5, 2])[0]
    if kind == "zone":
        return Invalid(_in_misread_zone(random))
    if kind == "value":
        return Invalid("pgrelay." + _bad_value(random))
    if kind == "interval":
        return Invalid(literal(_bad_interval(random)))
    fields = cron_fields(random, target)
    if kind == "field":
        index = random.randrange(-len(fields), 0)
        fields[index] = _bad_item(random, index)
    elif kind == "count":
        fields = random.choice([["*/5", *fields[-3:]], ["0", "0", *fields[-5:]]])
    else:
        fields[-3:] = [*random.choice([("30", "2"), ("31", "feb,4"), ("31", "6,9,11"), ("30-31", "2")]), "*"]
    return Invalid(literal(" ".join(fields)))


def _bad_item(random: Random, index: int) -> str:
    field = FIELDS[index]
    # A weekday range may run backwards to Sunday, so keep clear of both of its numbers.
    start, end = sorted(
        random.sample(range(1, 7) if field is WEEKDAY else range(field.low, field.high + 1), 2)
    )
    too_large = field.high + random.choice([1, 1, random.randint(2, 99)])
    items = [too_large, f"{start}-{too_large}", f"{end}-{start}", "*/0", f"*/{too_large}", f"{start}-{end}/0"]
    items += ["?", f"{start}#2", f"{end}W", f"{end}L", f"{start},,{end}", f"{start}-", "*/", "never"]
    return str(random.choice(items + ["0"] * field.low))


def _in_misread_zone(random: Random) -> str:
    sign, hours = random.choice("+-"), random.randint(1, 12)
    zones = [f"{name}{sign}{hours}" for name in ("UTC", "GMT", "Europe/Berlin", f"<{sign}{hours:02}>")]
    zone = random.choice([*zones, f"{sign}{hours:02}:00", f"GMT{sign}0100", "CET-1CEST"])
    return random.choice(
        [
            literal(f"CRON_TZ={zone} 0 9 * * *"),
            literal(f"every day at 09:00 in zone {zone}"),
            literal(f'DTSTART;TZID="{zone}":20270104T090000 RRULE:FREQ=DAILY'),
            f"pgrelay.in_zone(pgrelay.daily('09:00'), {literal(zone)})",
        ]
    )


def _bad_interval(random: Random) -> str:
    amount, unit = random.randint(1, 99), random.choice(["seconds", "minutes", "hours", "days", "months"])
    backwards = [f"0 {unit}", f"-{amount} {unit}", f"{amount} {unit} ago", f"1 month -{27 + amount} days"]
    return random.choice(
        [*backwards, f"{amount} {unit}x y", f"{amount} parsecs", "infinity", "@reboot", "", " "]
    )


def _bad_value(random: Random) -> str:
    at = f"'{random.randrange(24):02}:{random.randrange(60):02}'"
    hour, minute = random.randint(25, 99), random.randint(60, 99)
    bad_time = random.choice(
        [f"{hour}:00", f"{hour}00", f"09:{minute}", f"09:00:{minute}", f"{hour}pm", "", "soon"]
    )
    return random.choice(
        [
            f"{random.choice(['daily', 'weekdays', 'weekends', 'month_end'])}('{bad_time}')",
            f"on_day_times('mon=05:00', 'tue={bad_time}')",
            f"weekly('mon,someday', {at})",
            f"fortnightly('someday', {at})",
            f"monthly('{random.choice([0, 32, -32, minute])}', {at})",
            f"nth_dow('tue', {at}, {random.choice([0, 6, -6, hour])})",
            f"business_day({at}, {random.choice([0, 24, -24, hour])})",
            f"in_zone(pgrelay.daily({at}), 'Mars/Olympus_Mons')",
            f"in_months(pgrelay.daily({at}), 'jan,brumaire')",
            f"in_months(pgrelay.monthly('{random.choice([30, 31, -30, -31])}', {at}), 'feb')",
        ]
    )
