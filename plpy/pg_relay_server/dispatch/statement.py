"""The edge of dispatch that touches the database."""

import json
from typing import Any

import plpy

Row = dict[str, Any]


def as_json(value: object) -> str:
    """Without \\u escapes, which the json type refuses in a SQL_ASCII database."""
    return json.dumps(value, ensure_ascii=False)


class Statement:
    """SQL that is prepared the first time this backend runs it."""

    def __init__(self, sql: str, *types: str) -> None:
        self._sql = sql
        self._types = types
        self._plan: plpy.PLyPlan | None = None

    def __call__(self, *arguments: object) -> list[Row]:
        if self._plan is None:
            self._plan = plpy.prepare(self._sql, self._types)
        return list(self._plan.execute(arguments))
