"""A job's p_window: the times of the week at which it may start, such as "sat,sun 22:00-06:00".

A day names when a stretch opens, so that window is still open at 05:00 on Monday. As with an occurrence, a
stretch opens and closes when the wall clock first shows the time, or jumps past it.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from pg_relay_server.schedules.civil import DAY_S, END_US, SECOND_US, WEEKDAY_NUMBERS
from pg_relay_server.schedules.errors import SpecError, quoted
from pg_relay_server.schedules.forms.calendar.phrases import read_time
from pg_relay_server.schedules.zones import Zone

_WEEK_S = 7 * DAY_S
_FIRST_SUNDAY_S = 3 * DAY_S  # 1970-01-04
_HINT = 'Write it like "01:00-05:00", "sat,sun 22:00-06:00", or "mon-fri 9pm-6am; weekends".'

_EVERY_DAY = tuple(range(7))
_DAYS: dict[str, tuple[int, ...]] = {name: (number,) for name, number in WEEKDAY_NUMBERS.items()}
_DAYS |= {"weekday": (1, 2, 3, 4, 5), "weekend": (6, 0)}
_DAYS |= dict.fromkeys(("day", "daily", "everyday", "night", "nightly"), _EVERY_DAY)
_DAYS |= {f"{name}s": days for name, days in _DAYS.items() if name.endswith(("day", "end"))}

_TIME = r"(?:\d[\d:.]*(?: ?[ap]\.?m\b\.?)?|noon|midnight)"
# In this order, on the whole text.
_RESPELLINGS = (
    (r"(?<!\.m)\.$", ""),
    (rf"\bbetween ({_TIME}) and ", r"\1-"),
    (r"\ball day\b", "00:00-24:00"),
    (r"[\u2010-\u2015\u2212]|\.\.|\b(?:to|until|till|through|thru)\b", "-"),
    (r"(?<=[a-z])[.:](?= )(?<!\.m\.)|\b(?:from|on|every|each)\b", " "),
    (r"&|\band\b", ","),
    (r"\bmidday\b|\b12 noon\b", "noon"),
)
_TOKEN = re.compile(rf"(?P<time>{_TIME})|[a-z_]+(?:/[a-z_]+)*|\S")
_ZONE = re.compile(r"utc|gmt|z|[a-z]{1,2}[ecsd]t|[a-z_]+/.*|\+")


class Opening(NamedTuple):
    opens_us: int
    closes_us: int
    """END_US if it never closes."""


class Window(NamedTuple):
    stretches: tuple[tuple[int, int], ...]
    """Starts and ends, in seconds on the wall clock since a Sunday began. An end may be in the next week."""

    def opening_at(self, at_us: int, zone: Zone) -> Opening:
        """The one in progress, which then opens at `at_us`, or else the next."""
        at_s = at_us // SECOND_US
        opens_s = closes_s = None
        for start_s, end_s in self._from_last_week(at_s + zone.span_at(at_s)[2]):
            if closes_s is not None and zone.first_reaching(start_s) > closes_s:
                break
            if (ends_s := zone.first_reaching(end_s)) > max(at_s, zone.first_reaching(start_s)):
                opens_s = zone.first_reaching(start_s) if opens_s is None else opens_s
                closes_s = max(ends_s, closes_s or ends_s)
        else:
            closes_s = None
        opens_us = END_US if opens_s is None else max(opens_s * SECOND_US, at_us)
        return Opening(
            min(opens_us, END_US), END_US if closes_s is None else min(closes_s * SECOND_US, END_US)
        )

    def _from_last_week(self, local_s: int) -> Iterator[tuple[int, int]]:
        """For three weeks and more, since a clock change can swallow one stretch, or the gap between two."""
        week_s = local_s - (local_s - _FIRST_SUNDAY_S) % _WEEK_S
        for week in range(-1, 5):
            for start_s, end_s in self.stretches:
                if week_s + week * _WEEK_S + end_s > local_s - DAY_S:
                    yield week_s + week * _WEEK_S + start_s, week_s + week * _WEEK_S + end_s


@lru_cache(maxsize=256)
def parse(text: str) -> Window:
    try:
        spelt = " ".join(text.replace("\n", ";").lower().split())
        for pattern, replacement in _RESPELLINGS:
            spelt = re.sub(pattern, replacement, spelt)
        stretches = {each for clause in spelt.split(";") for each in _read_clause(clause)}
        if not stretches:
            raise SpecError("it names no time", _HINT)
    except SpecError as error:
        raise error.within("window", text) from None
    return Window(tuple(sorted(stretches)))


def _read_clause(clause: str) -> Iterator[tuple[int, int]]:
    """`shape` has a letter for each of the `words`: d for days, t for a time, or a dash or comma."""
    shape = ""
    words: list[str] = []
    for token in _TOKEN.finditer(clause):
        word = token[0]
        if token["time"] or word in "-,":
            shape, words = shape + ("t" if token["time"] else word), [*words, word]
        elif all(name in _DAYS for name in word.split("/")):
            shape, words = shape + "d" * (word.count("/") + 1), words + word.split("/")
        elif _ZONE.fullmatch(word):
            raise SpecError(f"{quoted(word)} looks like a time zone", "A window is in its job's p_timezone.")
        else:
            raise SpecError(f"{quoted(word)} is not a day or a time", _HINT)

    days, times = r"(?:d(?:-d)?,*)+", r"(?:t-t,*)+"
    if re.fullmatch(r",*(?:dt-dt,*)+", shape):  # As in "fri 22:00 - mon 06:00".
        for span in re.finditer("dt-dt", shape):
            yield _read_span(*words[span.start() : span.end()])
        return
    if re.match(rf",*{times}d", shape) and shape.rstrip(",").endswith("d") and "t,d" not in shape:
        part = rf"(?P<times>{times})(?P<days>{days})"
    elif re.match(rf",*{times}d", shape) and not re.match(rf",*{times}(?<=,){days}t", shape):
        raise SpecError(
            "it is not clear which days go with which times",
            'Put days before their times, and ";" between parts: "sat 22:00-06:00" or "22:00-06:00; sat".',
        )
    else:
        part = rf"(?P<days>{days})?(?P<times>{times})?"
    position = len(shape) - len(shape.lstrip(","))
    while position < len(shape):
        found = re.compile(part).match(shape, position)
        if not found or not found[0]:
            fault = "is not part of a range of two times" if shape[position] == "t" else "is out of place"
            raise SpecError(f"{quoted(words[position])} {fault}", _HINT)
        typed = [word for word in words[slice(*found.span("times"))] if word not in "-,"]
        ranges = list(map(_read_range, typed[::2], typed[1::2])) or [(0, DAY_S)]
        for day in _read_days(words[slice(*found.span("days"))]) or _EVERY_DAY:
            yield from ((day * DAY_S + start_s, day * DAY_S + end_s) for start_s, end_s in ranges)
        position = found.end()


def _read_days(words: list[str]) -> list[int]:
    days: list[int] = []
    for place, word in enumerate(words):
        if word == "-":
            first, last = _one_day(words[place - 1]), _one_day(words[place + 1])
            days += [(first + step) % 7 for step in range((last - first) % 7 + 1)]
        elif word != ",":
            days += _DAYS[word]
    return days


def _one_day(word: str) -> int:
    if len(_DAYS[word]) > 1:
        raise SpecError(f"{quoted(word)} is several days, so it cannot be an end of a range", _HINT)
    return _DAYS[word][0]


def _read_span(first_day: str, start: str, _dash: str, last_day: str, end: str) -> tuple[int, int]:
    if "midnight" in (start, end):
        raise SpecError('"midnight" could be the start or the end of its day', "Write 00:00 or 24:00.")
    start_s = _one_day(first_day) * DAY_S + _read_time(start)
    length_s = (_one_day(last_day) * DAY_S + _read_time(end) - start_s) % _WEEK_S
    if length_s == 0:
        raise SpecError("it ends when it starts", _HINT)
    return start_s % _WEEK_S, start_s % _WEEK_S + length_s


def _read_range(start: str, end: str) -> tuple[int, int]:
    start_s, end_s = _read_time(start), _read_time(end)
    # "9:00-5:00" and "1:00-5:00pm" are mostly meant on the twelve-hour clock, and "1:00-5:00" is not.
    has_half = any(text.endswith(("am", "pm", "a.m.", "p.m.", "a.m", "p.m")) for text in (start, end))
    for text, is_suspect in ((start, has_half), (end, has_half or end_s < start_s < 13 * 3600)):
        if is_suspect and re.fullmatch(r"[1-9][:.]\d\d" + (r"|1[0-2][:.]\d\d" if has_half else ""), text):
            raise SpecError(
                f"time {quoted(text)} could be in the morning or after noon",
                'Give both times am or pm, or use the 24-hour clock, as in "09:00-17:00".',
            )
    if start_s in (DAY_S, end_s):
        raise SpecError(
            f"{quoted(f'{start}-{end}')} could be no time or a whole day", "A whole day is 00:00-24:00."
        )
    return start_s, end_s if end_s > start_s else end_s + DAY_S


def _read_time(text: str) -> int:
    if re.fullmatch(r"24[:.]?00(?::00)?", text):
        return DAY_S
    return read_time(re.sub(r"([ap])\.?m\.?$", r"\1m", text))
