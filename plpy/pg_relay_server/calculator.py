"""The one calculator: the scheduler calls it from Python, and users through SQL.

Instants are microseconds since 1970-01-01 UTC. A zone is a value of the TimeZone setting.
"""

from pg_relay_server.instants import sendable
from pg_relay_server.schedules.cache import Budget
from pg_relay_server.schedules.civil import DAY_US, END_US, FIRST_US, SECOND_US
from pg_relay_server.schedules.errors import SpecError
from pg_relay_server.schedules.forms.interface import Rule
from pg_relay_server.schedules.specs import is_companion_value, parse
from pg_relay_server.schedules.zones import Zone
from pg_relay_server.server import read_interval, zone_offsets

__all__ = ["SpecError", "first_occurrence", "is_companion_value", "last_within", "next_run", "skip_past"]

POSTGRES_EPOCH_US = 946_684_800 * SECOND_US

_rules: dict[str, Rule] = {}
_rules_budget = Budget(_rules, 2_000_000)
# SQL asks again to learn why, and finding that a rule never matches can take a search of every year.
_last_refusal: dict[str, tuple[str, str]] = {}
_misreadings: dict[str, SpecError | None] = {}
_misreadings_budget = Budget(_misreadings, 2_000_000)
_zones: dict[str, Zone] = {}
_zones_budget = Budget(_zones, 1000)


def next_run(spec: str, after_us: int, zone: str) -> int | None:
    """The first occurrence strictly after an instant; None if there is none before year 10000."""
    rule = _rules.get(spec) or rule_for(spec)
    name = rule.own_zone or zone
    clock = _zones.get(name) or zone_named(name)
    if not FIRST_US <= after_us < END_US:
        check_year(after_us, clock)
    return rule.next_after(after_us, clock)


def skip_past(spec: str, since_us: int, now_us: int, zone: str) -> tuple[int | None, int]:
    """The first occurrence strictly after `now_us`, and how many lie in (since_us, now_us].

    The occurrences of an interval are its whole multiples since `since_us`.
    """
    rule = rule_for(spec)
    clock = zone_named(rule.own_zone or zone)
    check_year(since_us, clock)
    check_year(now_us, clock)
    return rule.skip_past(since_us, now_us, clock)


def last_within(spec: str, after_us: int, until_us: int, zone: str) -> int | None:
    """The last occurrence in (after_us, until_us]. An interval has none, as it counts from a launch."""
    rule = rule_for(spec)
    clock = zone_named(rule.own_zone or zone)
    check_year(until_us, clock)
    return rule.last_within(max(after_us, FIRST_US - 1), until_us, clock)


def last_before(spec: str, before_us: int, zone: str) -> int | None:
    """The last occurrence strictly before an instant. For an interval, that much earlier."""
    rule = rule_for(spec)
    return rule.last_before(before_us, zone_named(rule.own_zone or zone))


def first_period_start(spec: str, registered_us: int, start_us: int | None, zone: str) -> int:
    """The occurrence before a job's first. An interval with no p_start_at counts from the registration."""
    if start_us is not None and start_us >= registered_us:
        registered_us = start_us
    elif form(spec) == "interval":
        return registered_us
    before_us = last_before(spec, registered_us, zone)
    return registered_us if before_us is None else before_us


def form(spec: str) -> str:
    return (_rules.get(spec) or rule_for(spec)).form


def first_occurrence(spec: str, start_us: int, zone: str) -> int | None:
    """The first occurrence at or after a job's start. An interval starts exactly then."""
    rule = rule_for(spec)
    clock = zone_named(rule.own_zone or zone)
    check_year(start_us, clock)
    return rule.first_occurrence(start_us, clock)


def rule_for(spec: str) -> Rule:
    rule = _rules.get(spec)
    if rule is None:
        if spec in _last_refusal:
            raise SpecError(*_last_refusal[spec])
        try:
            rule = parse(spec, read_interval)
        except SpecError as error:
            _last_refusal.clear()
            _last_refusal[spec] = error.message, error.hint
            raise
        _rules_budget.spend(len(spec) + rule.cache_weight())
        _rules[spec] = rule
    return rule


def misread_zone_in(spec: str) -> SpecError | None:
    """Why a valid spec may not be given anew. One that is already stored keeps its times."""
    if spec not in _misreadings:
        found = None
        if names := [name for name in rule_for(spec).named_zones() if any(map(str.isdigit, name))]:
            from pg_relay_server.schedules.misread_zones import misreading

            found = next(filter(None, map(misreading, names)), None)
        _misreadings_budget.spend(len(spec) + 20)
        _misreadings[spec] = found
    return _misreadings[spec]


def zone_named(name: str) -> Zone:
    if name not in _zones:
        _zones_budget.spend()
        _zones[name] = Zone(name, zone_offsets)
    return _zones[name]


def check_year(instant_us: int, zone: Zone) -> None:
    """Refuses an instant that is outside the years 1900 to 9999 both in UTC and in its zone."""
    if FIRST_US <= instant_us < END_US:
        return
    if FIRST_US - 7 * DAY_US < instant_us < END_US + 7 * DAY_US:
        offset_s = zone.span_at(instant_us // SECOND_US)[2]
        if FIRST_US <= instant_us + offset_s * SECOND_US < END_US:
            return
    if abs(instant_us - POSTGRES_EPOCH_US) >= 2**63 - 1:
        shown = "infinity" if instant_us > 0 else "-infinity"
    else:
        # The calendar repeats every 400 years, which brings any instant within datetime's reach.
        cycles, within_us = divmod(instant_us, 146_097 * DAY_US)
        text = sendable(within_us).replace("T", " ")
        year = int(text[:4]) + 400 * cycles
        shown = f"{year:04}{text[4:]}" if year > 0 else f"{1 - year:04}{text[4:]} BC"
    raise SpecError(
        f'instant "{shown}" is outside the years 1900 to 9999', "Give an instant within those years."
    )
