"""SQL's one way into the engine. Each PL/Python function compiles its own copy, hence only one."""

from pg_relay_server.calculator import POSTGRES_EPOCH_US, next_run, rule_for
from pg_relay_server.schedules.cache import Budget
from pg_relay_server.schedules.errors import SpecError
from pg_relay_server.schedules.rule import Rule

# Up to here a float8 of seconds is exact to the microsecond; whole seconds are exact in any year.
_FLOAT_EXACT_US = 2**32 * 1_000_000

# The last answer for each spec: (from, until, zone, companion, answer). It holds for every instant in
# [from, until), which in an UPDATE is most rows.
_answers: dict[str, tuple[bytes, bytes, str, bool, str]] = {}
_answers_budget = Budget(_answers, 2_000_000)


def call(spec: str, after: bytes, zone: str, companion: bool, question: list[str | None]) -> str | None:
    """The next run in epoch seconds or, if there is a question, the answer to that.

    The next run is asked for every row, so it does only the common case. On None, SQL puts the same
    as a question, which can carry a refusal or any instant.

    `after` is from `timestamptz_send()`, which unlike text or a float is exact under every setting.
    """
    known = _answers.get(spec)
    if known and known[0] <= after < known[1] and known[2] == zone and known[3] is companion:
        return known[4]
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
    if found_us is None or (rule.zone_name and not companion):
        return None
    if isinstance(rule, Rule):
        # Bytes order as instants do on either side of 2000; across it, the window is just empty.
        until = (found_us - POSTGRES_EPOCH_US).to_bytes(8, "big", signed=True)
        seconds = str(found_us // 1_000_000)
    elif 0 <= found_us < _FLOAT_EXACT_US:
        until = after + b"\0"
        seconds = f"{found_us}e-6"
    else:
        return None
    if not known:
        _answers_budget.spend(len(spec) + 60)
    _answers[spec] = after, until, zone, companion, seconds
    return seconds
