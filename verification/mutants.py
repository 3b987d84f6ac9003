"""`make verify-mutants`: plant faults in a copy of the engine, and see the differential test catch each."""

import shutil
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click
import psycopg

from pg_relay.install import SOURCE_ROOT, install_script
from pg_relay.sandbox import Server
from verification.differential.cases import Cases, make_cases
from verification.differential.compare import Comparison, compare
from verification.differential.sessions import SESSIONS
from verification.differential.survey import Surveys, survey_zones
from verification.matrix.server_checks import create_database
from verification.prerequisites import reported_plainly

_ENGINE = "plpy/pg_relay_server/schedules"


@dataclass(frozen=True)
class Mutant:
    fault: str
    module: str
    original: str
    faulty: str

    def plant(self, root: Path) -> None:
        path = root / _ENGINE / f"{self.module}.py"
        source = path.read_text()
        if source.count(self.original) != 1:
            raise click.ClickException(f'"{self.fault}" needs `{self.original}` once in {path.name}')
        path.write_text(source.replace(self.original, self.faulty))


# None may make the engine loop: the comparison would give up, and that proves nothing.
# fmt: off
MUTANTS = (
    Mutant("at or after, for strictly after", "../entry",
           "signed=True) + POSTGRES_EPOCH_US, zone)", "signed=True) + POSTGRES_EPOCH_US - 1, zone)"),
    Mutant("at or before, for strictly before", "forms/calendar/rule",
           "(before_us - 1) // SECOND_US", "before_us // SECOND_US"),
    Mutant("day AND weekday, for OR", "forms/cron/rule",
           "return days | days_on(", "return days & days_on("),
    Mutant("*/2 as a day counts as a star", "forms/cron/fields",
           'self.either = day != "*"', 'self.either = day[0] != "*"'),
    Mutant("+ before the weekday is ignored", "forms/cron/fields",
           ' and weekday[0] != "+"', ""),
    Mutant("weekday 7 is not Sunday", "forms/cron/fields",
           "(bits | bits >> 7) & ALL_WEEKDAYS", "bits & ALL_WEEKDAYS or 1"),
    Mutant("a stepped range stops short of its end", "forms/cron/fields",
           "range(first, last + 1, step)", "range(first, max(last, first + 1), step)"),
    Mutant("a step past the field is accepted", "forms/cron/fields",
           "0 < step <= self.high:", "0 < step <= self.high + 1:"),
    Mutant("a second run in the repeated hour", "forms/wall_clock",
           "(at == start or local_from < unseen)", "at == start and unseen < local_from"),
    Mutant("a second run only when asked during the repeat", "forms/wall_clock",
           "(at == start or local_from < unseen)", "at == start"),
    Mutant("a run in the skipped hour is lost", "forms/wall_clock",
           "(at == start or local_from < unseen)", "local_from < unseen"),
    Mutant("a star in the minute still counts as a fixed time", "forms/cron/fields",
           'minute[0] != "*" and hour[0] != "*"', 'hour[0] != "*"'),
    Mutant("offsets are cut to whole minutes", "zones",
           "offset = offset_from.get(start, offset)", "offset = offset_from.get(start, offset) // 60 * 60"),
    Mutant("no clock change after 2037", "zones",
           "offset_from = dict(changes)", "offset_from = dict(changes) if first < 2**31 else {}"),
    Mutant("2100 is a leap year", "civil",
           "(year % 400 and not year % 100)", "year == 1900"),
    Mutant("12am is noon", "forms/calendar/phrases",
           'hour % 12 + (12 if half == "pm" else 0)',
           'hour % 12 + (12 if half == "pm" or hour == 12 else 0)'),
    Mutant("a fortnight off by a week", "forms/calendar/days",
           "(self.anchor_day - first_day) % 14", "(self.anchor_day + 7 - first_day) % 14"),
    Mutant("a missing fifth weekday becomes the last", "forms/calendar/days",
           "days.bit_count():\n            return 0",
           "days.bit_count():\n            return 1 << days.bit_length() - 1"),
    Mutant("holidays count as working days", "forms/calendar/patterns",
           "NthDay(n, MONDAY_TO_FRIDAY, dates)", "NthDay(n, MONDAY_TO_FRIDAY)"),
    Mutant("a day is always 24 hours", "forms/interval/rule",
           "zone.as_postgres_reads(at + zone.span_at(at)[2] + self.days * times * DAY_S)",
           "at + self.days * times * DAY_S"),
    Mutant("an interval lands on the first pass of a repeated hour", "zones",
           "return second if (second", "return first if (second"),
    Mutant("zoned cron runs on its excepted dates", "forms/zoned_cron/rule",
           "if self.excepted is NO_DATES else", "if self.excepted.days else"),
    Mutant("zoned cron is always fixed-time", "forms/zoned_cron/rule",
           "self.words = words", "self.words, self.fixed_time = words, True"),
    Mutant("an hourly rule is fixed-time", "forms/rrule/pattern",
           "parts.frequency >= DAILY", "parts.frequency >= DAILY - 1"),
    Mutant("COUNT allows one run too many", "forms/rrule/pattern",
           "parts.count or 0", "(parts.count or 0) + 1"),
    Mutant("UNTIL leaves out its own instant", "forms/rrule/rule",
           "found_us > self._until_us", "found_us >= self._until_us"),
    Mutant("INTERVAL ignores WKST", "forms/rrule/days",
           "(weekday_of(start_day) - parts.week_start)", "(weekday_of(start_day) - 1)"),
    Mutant("week 1 is the one that holds 1 January", "forms/rrule/days",
           "year_start(each) + 3", "year_start(each)"),
    Mutant("a yearly BYDAY counts through the year despite BYMONTH", "forms/rrule/parts",
           'self.frequency == YEARLY and "BYMONTH" not in self.by', "self.frequency == YEARLY"),
    Mutant("BYSETPOS counts from the end one short", "forms/rrule/positions",
           "else size + n for n", "else max(size + n - 1, 0) for n"),
    Mutant("EXDATE does not apply to RDATE", "forms/rrule/rule",
           "in added - self.removed if", "in added if"),
    Mutant("a run at the end of a gap is not counted as skipped", "forms/wall_clock",
           "count += self.count_between(unseen, local_from) > 0", "count += 0"),
    Mutant("a repeated hour is counted as skipped twice", "forms/wall_clock",
           "local_from = max(local_from, unseen)", "pass"),
    Mutant("RDATE and EXDATE are not counted as skipped", "forms/rrule/rule",
           "if since_us < at_us <= now_us:", "if False:"),
    Mutant("a rule's skipped runs go on past UNTIL", "forms/rrule/rule",
           "min(now_us, self._until_us)", "now_us"),
    Mutant("an interval's run at this instant is not counted as skipped", "forms/interval/rule",
           "self._add(since_us, middle, zone) <= now_us", "self._add(since_us, middle, zone) < now_us"),
    Mutant("the latest occurrence may lie before its window", "forms/interface",
           "max(until_us - reach_us, after_us)", "until_us - reach_us"),
    Mutant("the latest occurrence is never at the window's end", "../calculator",
           "FIRST_US - 1), until_us, clock)", "FIRST_US - 1), until_us - 1, clock)"),
    Mutant("a period starts by the clocks of UTC", "../calculator",
           "before_us, zone_named(rule.own_zone or zone))", 'before_us, zone_named("UTC"))'),
    Mutant("a period starts where it ends", "../calculator",
           "rule.last_before(before_us, ", "rule.last_before(before_us + 1, "),
    Mutant("_next_run accepts a zone whose sign is reversed", "../entry",
           "(rule.own_zone and misread_zone_in(spec))", "False"),
    Mutant("a zone's name may contradict its offset", "misread_zones",
           " and east_s == _typed_offset(found[1])", ""),
)
# fmt: on


def _trial(
    server: Server, name: str, mutant: Mutant | None, sets: list[Cases], surveys: Surveys
) -> Comparison:
    """Compare zone after zone, until one has a mismatch."""
    dsn = create_database(server.dsn(), name)
    with tempfile.TemporaryDirectory() as folder, psycopg.connect(dsn, autocommit=True) as connection:
        for tree in ("sql", "plpy"):
            shutil.copytree(SOURCE_ROOT / tree, Path(folder, tree))
        if mutant:
            mutant.plant(Path(folder))
        connection.execute(install_script(["core", "schedule"], root=folder))
    compared = 0
    for cases in sets:
        comparison = compare(dsn, cases, surveys, examples=1)
        compared += comparison.compared
        if comparison.wrong:
            break
    return Comparison(compared, comparison.wrong, comparison.examples)


@click.command(context_settings={"show_default": True})
@click.option("--cases", type=click.IntRange(1), default=20_000, help="Cases in each zone.")
@click.option("--seed", default=1)
@click.option("--only", multiple=True, metavar="WORDS", help="Only the faults with these words.")
@reported_plainly()
def main(cases: int, seed: int, only: tuple[str, ...]) -> None:
    """Fail unless the real engine has no mismatch and every faulty copy has one."""
    chosen = [mutant for mutant in MUTANTS if not only or any(words in mutant.fault for words in only)]
    if not chosen:
        raise click.UsageError("no fault has those words")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Server() as server:
        surveys = survey_zones(server.dsn())
        sets = [make_cases(seed, zone, cases, surveys) for zone in SESSIONS]
        control = _trial(server, "control", None, sets, surveys)
        if control.wrong:
            raise click.ClickException(f"the engine disagrees with no fault planted:\n{control.examples[0]}")
        click.echo(f"With no fault planted, all {control.compared:,} cases agree.")
        caught = 0
        for number, mutant in enumerate(chosen):
            result = _trial(server, f"mutant_{number}", mutant, sets, surveys)
            caught += result.wrong > 0
            outcome = "Caught" if result.wrong else "SURVIVED"
            click.echo(f"\n{outcome}: {mutant.fault} ({result.wrong:,} wrong of {result.compared:,})")
            for example in result.examples:
                click.echo(example)
    click.echo(f"\n{caught} of {len(chosen)} faults caught.")
    sys.exit(0 if caught == len(chosen) else 1)


if __name__ == "__main__":
    main()
