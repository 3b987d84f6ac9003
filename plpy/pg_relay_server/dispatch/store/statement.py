"""Running SQL from PL/Python."""

import json
import time
from typing import Any

import plpy

Record = dict[str, Any]


def as_json(value: object) -> str:
    """Without \\u escapes, which the json type refuses in a SQL_ASCII database."""
    return json.dumps(value, ensure_ascii=False)


def now_us() -> int:
    """The server's clock, as clock_timestamp() reads it."""
    return time.time_ns() // 1000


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
