"""What SQL asks the engine, other than the next run for a row.

Arguments and answers are text. An instant comes in as the hex of `timestamptz_send()`.
"""

from pg_relay_server.calculator import (
    POSTGRES_EPOCH_US,
    check_year,
    first_occurrence,
    first_period_start,
    form,
    last_before,
    last_within,
    misread_zone_in,
    next_run,
    rule_for,
    skip_past,
    zone_named,
)
from pg_relay_server.instants import sendable
from pg_relay_server.schedules.civil import END_US
from pg_relay_server.schedules.errors import SpecError, quoted
from pg_relay_server.schedules.specs import as_value, check_is_value, is_companion_value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pg_relay_server.schedules.forms.interface import Remark, Rule

    Remarked = tuple[list[str], list[Remark]]

MAX_ROWS = 100_000
# Any other question is refused for a schedule value if the part `schedule` is not installed.
_NEEDING_NO_COMPANION = ("is_value", "check_zone", "zone_hint", "misread_zone", "check_window", "start")


def answer(question: list[str | None], companion: bool) -> str:
    """An array literal: any remarks, then "ok" and the answers, or "refused", a message and a hint."""
    name, *arguments = question
    reply = _reply(str(name), arguments, companion)
    return '{"' + '","'.join(item.replace("\\", "\\\\").replace('"', '\\"') for item in reply) + '"}'


def _reply(question: str, arguments: list[str | None], companion: bool) -> list[str]:
    if question not in ("construct", "modify") and None in arguments:
        return ["ok"]
    try:
        spec = arguments[0]
        if not companion and question not in _NEEDING_NO_COMPANION and spec and is_companion_value(spec):
            raise SpecError(
                f"spec {quoted(spec)} is a schedule value, "
                "and the schedule companion is not installed in this database",
                'Install it with "make install PARTS=schedule" or "pg_relay install --parts schedule".',
            )
        if question in _QUESTIONS:
            return ["ok", *_QUESTIONS[question](*arguments)]
        answers, remarks = _QUESTIONS_THAT_WARN[question](*arguments)
        return [*(text for remark in remarks for text in remark), "ok", *answers]
    except SpecError as error:
        return ["refused", error.message, error.hint]


def _preview(spec: str, after: str, zone: str, count: str, typed_zone: str, restoring: str) -> "Remarked":
    if restoring == "false":
        _checked_spec(spec)
        _check_given_zone(typed_zone, zone)
    return _next(spec, after, zone, count), _remarks_on(spec, typed_zone)


def _checked_spec(spec: str) -> list[str]:
    """Refuses a spec that names a zone which PostgreSQL would misread."""
    if refusal := misread_zone_in(spec):
        raise SpecError(refusal.message, refusal.hint)
    return [spec]


def _check_given_zone(typed: str, servers_spelling: str) -> list[str]:
    """The server's spelling can show a fault that the typed one hides: INTERVAL '8' is eight seconds."""
    if typed and (refusal := _misread_zone(typed) or _misread_zone(servers_spelling)):
        raise SpecError(*refusal)
    return []


def _misread_zone(name: str) -> list[str]:
    """The message and the hint, or nothing."""
    if not any(map(str.isdigit, name)):  # Spares most backends the import.
        return []
    from pg_relay_server.schedules.misread_zones import misreading

    refusal = misreading(name)
    return [refusal.message, refusal.hint] if refusal else []


def _zone_hint(name: str) -> list[str]:
    from pg_relay_server.schedules.misread_zones import better_spelling

    return [better_spelling(name)]


def _next(spec: str, after: str, zone: str, count_text: str) -> list[str]:
    count = int(count_text)
    if not 0 <= count <= MAX_ROWS:
        raise SpecError(
            f"p_count {count} is outside 0 to the limit of 100,000 rows",
            "Ask for fewer, and pass the last as p_after to go on.",
        )
    runs: list[str] = []
    at_us = next_run(spec, _instant(after), zone)
    while at_us is not None and len(runs) < count:
        runs.append(sendable(at_us))
        at_us = next_run(spec, at_us, zone) if len(runs) < count else None
    return runs


def _first(spec: str, start: str, zone: str) -> list[str]:
    found_us = first_occurrence(spec, _instant(start), zone)
    return [] if found_us is None else [sendable(found_us)]


def _skip_past(spec: str, since: str, now: str, zone: str) -> list[str]:
    """Only the differential test asks this and _last_within(). Dispatch calls the calculator itself."""
    next_us, passed = skip_past(spec, _instant(since), _instant(now), zone)
    return [str(passed)] if next_us is None else [str(passed), sendable(next_us)]


def _last_within(spec: str, after: str, until: str, zone: str) -> list[str]:
    found_us = last_within(spec, _instant(after), _instant(until), zone)
    return [] if found_us is None else [sendable(found_us)]


def _facts(spec: str) -> list[str]:
    rule = rule_for(spec)
    return [rule.form, rule.own_zone or "", str(rule.follows_zone())]


def _is_value(spec: str) -> list[str]:
    return [str(is_companion_value(spec))]


def _describe(spec: str) -> list[str]:
    from pg_relay_server.schedules.remarks import zone_in_words

    rule = _rule_with_known_zones(spec)
    text = rule.describe() + (f" ({zone_in_words(zone_named(rule.own_zone))})" if rule.own_zone else "")
    return [text[0].upper() + text[1:]]


def _remarks(spec: str, zone: str) -> list[str]:
    return [text for remark in _remarks_on(spec, zone) for text in remark]


def _remarks_on(spec: str, zone: str) -> "list[Remark]":
    from pg_relay_server.schedules.remarks import remarks

    return remarks(spec, _rule_with_known_zones(spec), zone, zone_named)


def _zones_of(text: str) -> "Remarked":
    """Validates a schedule value. It may run inside a parallel plan, so it must not query.

    A restore and an ORM both write stored values again, so a misread zone is only a warning here.
    """
    zones, stored = _value(text).named_zones(), misread_zone_in(text)
    return zones, [("warning", stored.message, stored.hint)] if stored else []


def _previous(text: str, before: str) -> list[str]:
    value, before_us = _value(text), _instant(before)
    zone = zone_named(value.own_zone or "UTC")
    check_year(before_us, zone)
    found_us = value.last_before(before_us, zone)
    return [] if found_us is None else [sendable(found_us)]


def _between(text: str, after: str, until: str) -> list[str]:
    until_us = _instant(until)
    runs_us: list[int] = []
    at_us = next_run(text, _instant(after), "UTC")
    while at_us is not None and at_us <= until_us:
        if len(runs_us) == MAX_ROWS:
            raise SpecError(
                f"schedule {quoted(text)} has more runs in that period than the limit of 100,000 rows",
                "Ask for a shorter period.",
            )
        runs_us.append(at_us)
        at_us = next_run(text, at_us, "UTC")
    return [sendable(run_us) for run_us in runs_us]


def _first_period(spec: str, registered: str, start: str, zone: str) -> list[str]:
    return [
        sendable(first_period_start(spec, _instant(registered), _instant(start) if start else None, zone))
    ]


def _whole_periods(spec: str, after: str, until: str, zone: str) -> list[str]:
    """The edges of the periods whose occurrences are in (after, until], if there are any."""
    after_us, until_us = _instant(after), _instant(until)
    first_us = next_run(spec, after_us, zone)
    if first_us is None or first_us > until_us:
        return []
    if form(spec) != "interval":
        start_us, end_us = last_before(spec, first_us, zone), last_within(spec, after_us, until_us, zone)
        return [sendable(after_us if start_us is None else start_us), sendable(end_us or first_us)]
    # Months differ in length, so the last multiple is found by stepping on from two intervals before the end.
    end_us = max(first_us, last_before(spec, last_before(spec, until_us, zone) or first_us, zone) or first_us)
    while (next_us := skip_past(spec, after_us, end_us, zone)[0]) is not None and next_us <= until_us:
        end_us = next_us
    return [sendable(after_us), sendable(end_us)]


def _count_periods(spec: str, start: str, edges: str, zone: str) -> list[str]:
    """Into how many periods the occurrences cut some stretches of time, given as pairs of microseconds."""
    count, edges_us = 0, map(int, edges.split())
    for from_us, to_us in zip(edges_us, edges_us, strict=False):
        since_us = _instant(start) if form(spec) == "interval" else from_us
        count += (
            1 + skip_past(spec, since_us, to_us - 1, zone)[1] - skip_past(spec, since_us, from_us, zone)[1]
        )
    if count > MAX_ROWS:
        raise SpecError(
            f"spec {quoted(spec)} has more occurrences in that time than the limit of 100,000",
            "Backfill it in parts.",
        )
    return [str(count)]


def _check_window(text: str) -> list[str]:
    from pg_relay_server.schedules.windows import parse

    parse(text)
    return []


def _start(spec: str, zone: str, offset_us: str, window: str, frozen: str, due: str) -> list[str]:
    """When a run that is due then will start. `frozen` has each freeze's start and end in microseconds."""
    from pg_relay_server.holds.plan import Freeze, Plan

    edges, due_us = list(map(int, frozen.split())), _instant(due)
    freezes = [Freeze(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)]
    start_us = Plan(spec or None, zone, int(offset_us), window or None, freezes).start_of(due_us)
    return [sendable(start_us) if start_us < END_US else "infinity"]


def _construct(name: str, *arguments: str | None) -> "Remarked":
    from pg_relay_server.schedules.forms.calendar.constructors import construct

    text = construct(name, *arguments)
    return [text], rule_for(text).remarks(" = ".join(filter(None, arguments)))


def _modify(name: str, text: str, argument: str | None, typed_zone: str, restoring: str) -> "Remarked":
    from pg_relay_server.schedules.modifiers import modify
    from pg_relay_server.schedules.remarks import on_zone

    if name == "to_schedule":
        text = as_value(text)
    _value(text)
    if restoring == "false" and name == "to_schedule":
        _checked_spec(text)
    elif restoring == "false":
        _check_given_zone(typed_zone, argument or "")
    changed = modify(name, text, argument, zone_named)
    if name == "to_schedule":
        return [changed], _remarks_on(text, "")
    return [changed], on_zone(zone_named(typed_zone)) if typed_zone else []


def _rule_with_known_zones(spec: str) -> "Rule":
    """The rule, once the server has confirmed every zone that it names."""
    rule = rule_for(spec)
    for name in rule.named_zones():
        zone_named(name).span_at(0)
    return rule


def _value(text: str) -> "Rule":
    check_is_value(text)
    return rule_for(text)


def _instant(sent_hex: str) -> int:
    return int.from_bytes(bytes.fromhex(sent_hex), "big", signed=True) + POSTGRES_EPOCH_US


_QUESTIONS: "dict[str, Callable[..., list[str]]]" = {
    "next": _next,
    "skip_past": _skip_past,
    "last_within": _last_within,
    "first": _first,
    "facts": _facts,
    "is_value": _is_value,
    "describe": _describe,
    "remarks": _remarks,
    "checked_spec": _checked_spec,
    "check_zone": _check_given_zone,
    "misread_zone": _misread_zone,
    "zone_hint": _zone_hint,
    "previous": _previous,
    "between": _between,
    "check_window": _check_window,
    "start": _start,
    "first_period": _first_period,
    "whole_periods": _whole_periods,
    "count_periods": _count_periods,
}
# These also give remarks on what was typed, which SQL raises as warnings.
_QUESTIONS_THAT_WARN: "dict[str, Callable[..., Remarked]]" = {
    "preview": _preview,
    "zones_of": _zones_of,
    "construct": _construct,
    "modify": _modify,
}
