"""A task's arguments and result as JSON, checked and converted by the function's annotations."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from types import GenericAlias
from typing import Any, get_origin, get_type_hints
from uuid import UUID

from pg_relay.tasks import tracing

try:
    from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
    from pydantic_core import PydanticSerializationError, SchemaSerializer
    from typing_extensions import NotRequired, TypedDict
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("tasks need pydantic: install it beside your app", name=error.name) from None

_CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")
# These always come back from JSON as they were sent.
_FAITHFUL = (int, float, str, bool, bytes, Decimal, UUID, date, datetime, timedelta)
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_NAN = re.compile(r"\b(nan|NaN)\b")
_PHRASES = {"missing": "it is missing", "extra_forbidden": "there is no such argument"}


class Mismatch(TypeError):
    """Arguments or a result that do not fit. The message names them, and quotes no value."""


class Signature:
    def __init__(self, name: str, function: Callable[..., Any], atomic: bool) -> None:
        self._name = name
        hints = get_type_hints(function, include_extras=True)
        parameters = list(inspect.signature(function).parameters.values())
        self.connection_type: Any = None
        """The annotation of the first parameter, if that takes the run's connection."""
        if parameters and _takes_connection(parameters[0].name, hints):
            if not atomic:
                raise TypeError(f'task "{name}" takes a connection, so it needs atomic=True')
            self.connection_type = hints.get(parameters.pop(0).name, Any)
        if unnamed := [str(each) for each in parameters if each.kind not in _NAMED]:
            raise TypeError(f'task "{name}" cannot take {unnamed[0]}: arguments are sent by name')

        self.required = [each.name for each in parameters if each.default is each.empty]
        self._positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        types = {each.name: hints.get(each.name, Any) for each in parameters}
        self._may_arrive_changed = [key for key, kind in types.items() if kind not in _FAITHFUL]
        fields = {key: kind if key in self.required else NotRequired[kind] for key, kind in types.items()}
        arguments: Any = TypedDict(name, fields | {tracing.KEY: NotRequired[dict[str, str]]})  # type: ignore[misc]
        adapter = TypeAdapter(with_config(_CONFIG | ConfigDict(extra="forbid"))(arguments))
        self._validator = adapter.validator
        # The adapter's own serializer ignores this part of a TypedDict's config, and writes NaN as null.
        self._serializer = SchemaSerializer(
            adapter.core_schema, {"ser_json_inf_nan": "strings", "ser_json_bytes": "base64"}
        )
        # In a list, because a model or a dataclass on its own would refuse the config.
        results: Any = GenericAlias(list, hints.get("return", Any))
        self._results: TypeAdapter[Any] = TypeAdapter(results, config=_CONFIG)

    def dump(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """The payload. An argument that is left out stays out, and gets the default of the worker's code."""
        if len(args) > len(self._positional):
            most = len(self._positional)
            raise Mismatch(f'task "{self._name}" takes {most} positional arguments, and got {len(args)}')
        named = dict(zip(self._positional, args))  # noqa: B905  # The keyword would cost 0.2 us a task.
        if kwargs:
            if twice := named.keys() & kwargs.keys():
                raise self._mismatch(min(twice), "it is given twice")
            named.update(kwargs)
        try:
            named = self._validator.validate_python(named)
            payload = self._serializer.to_json(named, by_alias=True, round_trip=True).decode()
        except ValidationError as error:
            raise self._mismatch_of(error) from None
        except PydanticSerializationError as error:
            unfit = next((key for key in named if not self._is_json(key, named[key])), "")
            raise self._mismatch(unfit, str(error)) from None
        if self._may_arrive_changed:
            self._check_arrival(named, self.load(payload))
        return payload

    def load(self, payload: str | None) -> dict[str, Any]:
        try:
            named: dict[str, Any] = self._validator.validate_json(payload or "{}")
        except ValidationError as error:
            raise self._mismatch_of(error) from None
        named.pop(tracing.KEY, None)
        return named

    def dump_result(self, value: object) -> str:
        try:
            checked = self._results.validator.validate_python([value])
            if value is None:
                return "null"
            return self._results.serializer.to_json(checked, by_alias=True, round_trip=True)[1:-1].decode()
        except (ValidationError, PydanticSerializationError) as error:
            raise self._result_mismatch(error) from None

    def load_result(self, output: str | None) -> Any:
        try:
            return self._results.validate_json(f"[{output or 'null'}]")[0]
        except ValidationError as error:
            raise self._result_mismatch(error) from None

    def _check_arrival(self, sent: Mapping[str, Any], arrived: Mapping[str, Any]) -> None:
        """JSON would turn an unannotated datetime into a string, and a SecretStr into asterisks."""
        for key in self._may_arrive_changed:
            if sent.get(key) != arrived.get(key) and not _alike_but_for_nan(sent[key], arrived[key]):
                raise self._mismatch(key, "it would arrive changed. Annotate it with its exact type")

    def _is_json(self, key: str, value: object) -> bool:
        try:
            return bool(self._serializer.to_json({key: value}))
        except PydanticSerializationError:
            return False

    def _mismatch(self, argument: str, reason: str) -> Mismatch:
        return Mismatch(f'task "{self._name}": argument "{argument}": {reason}')

    def _mismatch_of(self, error: ValidationError) -> Mismatch:
        faults = [
            f'argument "{".".join(map(str, fault["loc"]))}": {_PHRASES.get(fault["type"], fault["msg"])}'
            if fault["loc"]
            else "its payload is not a JSON object"
            for fault in error.errors()[:10]
        ]
        return Mismatch(f'task "{self._name}": {"; ".join(faults)}')

    def _result_mismatch(self, error: Exception) -> Mismatch:
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        return Mismatch(f'task "{self._name}": its result does not fit its annotation: {reason}')


def _alike_but_for_nan(sent: object, arrived: object) -> bool:
    """NaN is not equal to itself."""
    return repr(sent) == repr(arrived) and _NAN.search(repr(sent)) is not None


def _takes_connection(name: str, hints: Mapping[str, Any]) -> bool:
    if name not in hints:
        return name in ("connection", "session")
    kind = get_origin(hints[name]) or hints[name]
    return all(callable(getattr(kind, method, None)) for method in ("commit", "rollback"))
