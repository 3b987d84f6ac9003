"""A workflow's steps, and the order among them. Steps are known by their place in the list."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from pg_relay_server import sql_text

PHASES = "when", "delay", "signal", "wait_for", "for_each", "work"
"""What a step goes through, in this order. It has those that it was given an argument for, and the last."""
WHEN, DELAY, SIGNAL, WAIT_FOR, FOR_EACH, WORK = PHASES

MAX_ITEM_BYTES = 65536
# A poll reads a step's SQL to tell whether it can share a batch, at 4 ms for this much.
MAX_BATCHED_CHARACTERS = 16384

# The rows are measured as they come, so a list is refused at the row that takes it past a limit.
# The innermost SELECT refuses a second column, and the LIMIT lets one row too many be noticed.
_LIST_ITEMS = """SELECT pgrelay._list_items(ARRAY(
SELECT pgrelay._checked_item(
    value, pg_catalog.sum(pg_catalog.octet_length(value)) OVER (ROWS UNBOUNDED PRECEDING))
FROM (SELECT (SELECT item.*)::pg_catalog.text AS value FROM (
{}
) AS item LIMIT 100001) AS items))"""
# Elsewhere the list comes back through a poll, so it must be shorter. See pgrelay._keep_answer().
_SELECT_ITEMS = """SELECT CASE WHEN pg_catalog.octet_length(list) <= 1048576 THEN list ELSE 'false' END FROM (
SELECT coalesce(pg_catalog.json_agg(value), '[]')::pg_catalog.text AS list
FROM (SELECT (SELECT item.*)::pg_catalog.text AS value FROM (
{}
) AS item LIMIT 10001) AS items) AS listed"""
# A limit of -2 marks a database that is half dropped.
_DATABASES = """SELECT datname FROM pg_catalog.pg_database
WHERE datallowconn AND datconnlimit <> -2 AND datname LIKE E'{}' ORDER BY datname"""


class Step(NamedTuple):
    """The arguments of pgrelay.step(), with `after` filled in."""

    name: str
    after: list[str]
    payload: str | None = None
    channel: str | None = None
    when: str | None = None
    wait_for: str | None = None
    for_each: str | None = None
    max_parallel: int = 1
    always: bool = False
    atomic: bool = False
    timeout: str | None = None
    max_retries: int | None = None
    timeout_us: int | None = None
    signal: str | None = None
    senders: list[str] | None = None
    delay: str | None = None
    delay_us: int | None = None
    batch: bool | None = None
    on_rows: str | None = None
    fail_on_rows: bool = False
    server: str | None = None
    database: str | None = None
    databases: str | None = None
    """In a Graph, `for_each` lists them."""

    @property
    def suits_batches(self) -> bool:
        sql = self.sql_of(WORK)
        if self.on_rows or self.fail_on_rows or self.server or self.database or self.databases:
            return False
        return sql is not None and len(sql) <= MAX_BATCHED_CHARACTERS and _suits_batches(sql)

    def phase_after(self, phase: str | None) -> str:
        later = PHASES[PHASES.index(phase) + 1 :] if phase else PHASES
        return next(each for each in later if each == WORK or getattr(self, each) is not None)

    def sql_of(self, phase: str, is_elsewhere: bool = False) -> str | None:
        """None for work that is a channel's, or whose items are its SQL.

        A condition or query runs as the job's role, and hands its answer over in its own transaction.
        Where our functions do not exist, it selects its answer as JSON instead.
        """
        if phase == WORK:
            return self.payload if self.channel is None else None
        sql = getattr(self, phase)
        if phase == FOR_EACH:
            return (_SELECT_ITEMS if is_elsewhere else _LIST_ITEMS).format(sql)
        if is_elsewhere:
            return f"SELECT pg_catalog.to_json((\n{sql}\n) IS TRUE)"
        return f"SELECT pgrelay._answer_condition((\n{sql}\n) IS TRUE)"


def _with_its_list(step: Step) -> Step:
    if step.databases is None:
        return step
    return step._replace(for_each=_DATABASES.format(step.databases.replace("\\", "\\\\").replace("'", "''")))


@lru_cache(256)
def _suits_batches(sql: str) -> bool:
    return sql_text.is_plain(sql) and sql_text.suits_batches(sql) and not sql_text.has_parameter(sql)


class Graph:
    def __init__(self, definitions: Iterable[dict[str, Any]]) -> None:
        self.steps = [_with_its_list(Step(**definition)) for definition in definitions]
        self.numbers = {step.name: number for number, step in enumerate(self.steps)}
        self.before = [[self.numbers[name] for name in step.after] for step in self.steps]
        self.following: list[list[int]] = [[] for _ in self.steps]
        for number, earlier in enumerate(self.before):
            for each in earlier:
                self.following[each].append(number)

    def from_on(self, numbers: Iterable[int]) -> set[int]:
        """These steps, and all that come after any of them."""
        found = set(numbers)
        pending = list(found)
        while pending:
            new = set(self.following[pending.pop()]) - found
            found |= new
            pending += new
        return found
