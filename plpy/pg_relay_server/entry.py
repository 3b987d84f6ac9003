"""SQL's one way into the calendar. Each PL/Python function compiles its own copy, hence only one."""

from bisect import bisect_left, bisect_right

from pg_relay_server.calculator import POSTGRES_EPOCH_US, misread_zone_in, next_run, rule_for
from pg_relay_server.schedules.cache import Budget
from pg_relay_server.schedules.civil import END_US
from pg_relay_server.schedules.errors import SpecError

# Up to here a float8 of seconds is exact to the microsecond; whole seconds are exact in any year.
_FLOAT_EXACT_US = 2**32 * 1_000_000

# An answer holds from the instant that it was asked for until that occurrence, which in an UPDATE covers most
# rows. For each spec: the zone, the companion flag, where its windows end, and each one's start and answer.
_answers: dict[str, tuple[str, bool, list[bytes], list[tuple[bytes, str]]]] = {}
_NO_WINDOW = (b"\xff" * 9, "")  # Stands after the last, and starts after every instant.
_MOST_WINDOWS = 400
_answers_budget = Budget(_answers, 2_000_000)


def call(spec: str, after: bytes, zone: str, companion: bool, question: list[str | None]) -> str | None:
    """The next run in epoch seconds ("Infinity" if there is none) or the answer to a question.

    The next run is asked for every row, so it does only the common case. On None, SQL puts the same
    as a question, which can carry a refusal or any instant.

    `after` is from `timestamptz_send()`, which unlike text or a float is exact under every setting.
    """
    known = _answers.get(spec)
    if known and known[0] == zone and known[1] is companion:
        start, seconds = known[3][bisect_right(known[2], after)]
        if start <= after:
            return seconds
    else:
        known = None
    if question:
        from pg_relay_server.questions import answer

        return answer(question, companion)
    if len(after) != 8:  # It would sort out of place, and leave a wrong answer for later callers.
        return None
    try:
        found_us = next_run(spec, int.from_bytes(after, "big", signed=True) + POSTGRES_EPOCH_US, zone)
    except SpecError:
        return None
    rule = rule_for(spec)
    if (rule.needs_companion and not companion) or (rule.own_zone and misread_zone_in(spec)):
        return None
    if not rule.counts_from_launch:
        # Bytes order as instants do on either side of 2000; across it, the window is just empty.
        until = ((END_US if found_us is None else found_us) - POSTGRES_EPOCH_US).to_bytes(
            8, "big", signed=True
        )
        seconds = "Infinity" if found_us is None else str(found_us // 1_000_000)
    elif found_us is not None and 0 <= found_us < _FLOAT_EXACT_US:
        until = after + b"\0"
        seconds = f"{found_us}e-6"
    else:
        return None
    if not known or len(known[2]) == _MOST_WINDOWS:
        _answers_budget.spend(len(spec) + 150)
        _answers[spec] = zone, companion, [until], [(after, seconds), _NO_WINDOW]
        return seconds
    _, _, ends, windows = known
    place = bisect_left(ends, until)
    if ends[place : place + 1] == [until]:
        windows[place] = after, seconds
    else:
        _answers_budget.spend(50)
        ends.insert(place, until)
        windows.insert(place, (after, seconds))
    return seconds
