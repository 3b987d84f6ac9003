"""Running SQL from PL/Python."""

import json
import time
from typing import Any

import plpy

Record = dict[str, Any]


def as_json(value: object) -> str:
    """Without \\u escapes, which the json type refuses in a SQL_ASCII database."""
    return json.dumps(value, ensure_ascii=False)


def cpu_us() -> int:
    """The CPU time that this backend has used. It shows how many dead rows a statement stepped over."""
    return time.process_time_ns() // 1000


class Statement:
    """SQL that is prepared the first time this backend runs it."""

    def __init__(self, sql: str, *types: str) -> None:
        self._sql = sql
        self._types = types
        self._plan: plpy.PLyPlan | None = None

    def __call__(self, *arguments: object) -> list[Record]:
        if self._plan is None:
            self._plan = plpy.prepare(self._sql, self._types)
        return list(self._plan.execute(arguments))

    def column(self, *arguments: object) -> list[Any]:
        """The first column of each row."""
        return [next(iter(record.values())) for record in self(*arguments)]

    def value(self, *arguments: object) -> Any:
        return self.column(*arguments)[0]


_ALLOW_SORT = Statement("SELECT set_config('enable_sort', $1, true)", "text")


class InIndexOrder(Statement):
    """For SQL that several partial indexes could serve, but only one in the order that it asks for.

    When statistics say that the queue is empty they all cost the same, and the planner may sort a whole one.
    """

    def __call__(self, *arguments: object) -> list[Record]:
        _ALLOW_SORT("off")
        records = super().__call__(*arguments)
        _ALLOW_SORT("on")
        return records
