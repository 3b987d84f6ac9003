"""Cron's days and times, in a zone of its own and without some dates."""

from pg_relay_server.schedules.civil import ALL_MONTHS, DAY_S, FIRST_DAY, members
from pg_relay_server.schedules.english import on_dates, ranges, spelt_dates
from pg_relay_server.schedules.errors import SpecError
from pg_relay_server.schedules.forms.calendar.days import NO_DATES, Dates
from pg_relay_server.schedules.forms.calendar.phrases import read_dates
from pg_relay_server.schedules.forms.cron.fields import CronError, expanded
from pg_relay_server.schedules.forms.cron.rule import Cron
from pg_relay_server.schedules.forms.interface import MAX_SPEC_CHARS, Change, check_value_size
from pg_relay_server.schedules.zone_names import read_zone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pg_relay_server.schedules.forms.interface import Remark


class ZonedCron(Cron):
    __slots__ = ("excepted", "own_zone", "words")

    form = "zoned cron"
    own_zone: str

    def __init__(self, zone: str, words: list[str], excepted: Dates) -> None:
        super().__init__(words)
        self.own_zone = zone
        self.words = words
        self.excepted = excepted

    def days_in(self, month: int, first_day: int, length: int) -> int:
        days = Cron.days_in(self, month, first_day, length)
        return days if self.excepted is NO_DATES else self.excepted.remove_from(days, first_day)

    def follows_zone(self) -> bool:
        return False

    def describe(self) -> str:
        return super().describe() + on_dates(", except on", self.excepted.days)

    def remarks(self, spec: str) -> "list[Remark]":
        return super().remarks(" ".join([f"CRON_TZ={self.own_zone}", *self.words]))


def parse_zoned(text: str) -> ZonedCron:
    check_value_size(text)
    zone, *words = text.partition("=")[2].split() or [""]
    lower = [word.lower() for word in words]
    end = lower.index("except") if "except" in lower else len(words)
    fields = " ".join(words[:end])
    try:
        if not fields or len(fields) > MAX_SPEC_CHARS:
            raise SpecError(
                "its fields are longer than the limit of 1,000 characters" if fields else "it has no fields",
                "Write the zone and then the fields, as in CRON_TZ=Europe/Berlin 0 9 * * 1-5.",
            )
        excepted = read_dates(" ".join(words[end + 1 :])) if words[end:] else NO_DATES
        rule = ZonedCron(read_zone(zone.strip("\"'")), words[:end], excepted)
        if excepted.days and rule.first_from(FIRST_DAY * DAY_S) is None:
            raise SpecError("it never matches a real date that is not excepted", "Leave out fewer dates.")
    except CronError as error:
        from pg_relay_server.schedules.forms.cron.refusals import explain

        raise explain(error, fields).within("cron spec", text) from None
    except SpecError as error:
        raise error.within("cron spec", text) from None
    return rule


def spell_changed(rule: ZonedCron, change: Change) -> str:
    words = [word.lower() for word in expanded(rule.words)]
    words[-3] = words[-3].upper()
    if change.months:
        months = ",".join("-".join(map(str, run)) for run in ranges(members(change.months)))
        words[-2] = "*" if change.months == ALL_MONTHS else months
    excepted = spelt_dates("except", sorted({*rule.excepted.days, *change.excepted_days}))
    return f"CRON_TZ={change.zone or rule.own_zone} {' '.join(words)}{excepted}"
