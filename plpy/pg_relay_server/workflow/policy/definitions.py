"""Checking the steps that a user registers. What needs the database is checked in SQL afterwards."""

from graphlib import CycleError, TopologicalSorter
from types import UnionType
from typing import Any, get_args, get_origin

from pg_relay_server.schedules.errors import quoted
from pg_relay_server.sql_text import statement_count, without_semicolons
from pg_relay_server.workflow.policy.graph import FOR_EACH, SIGNAL, WAIT_FOR, WHEN, Step

MAX_STEPS = 1000
MAX_PARALLEL = 1000
MAX_NAME_CHARACTERS = 200

Definition = dict[str, Any]


def _class_of(hint: Any) -> Any:
    """`list` for `list[str] | None`."""
    required = get_args(hint)[0] if isinstance(hint, UnionType) else hint
    return get_origin(required) or required


# The options that a user may give. A Step's fields in microseconds are worked out from those.
_TYPES = {name: _class_of(hint) for name, hint in Step.__annotations__.items() if not name.endswith("_us")}
_USE_STEP = "Make each step with pgrelay.step()."


class Refusal(Exception):
    def __init__(self, message: str, hint: str) -> None:
        self.message, self.hint = message, hint


def checked(given: list[Any]) -> list[Definition]:
    """The steps as they are stored: without defaults, and each saying what it follows."""
    if not given:
        raise Refusal("the workflow has no steps", "Give ARRAY[pgrelay.step(...), ...].")
    if len(given) > MAX_STEPS:
        raise Refusal(
            f"the workflow has {len(given)} steps; the limit is 1000",
            "For the same work on many things, use one step with p_for_each.",
        )
    steps: dict[str, Definition] = {}
    previous: list[str] = []
    for position, fields in enumerate(given, 1):
        definition: Definition = {"after": previous} | _typed(fields, position)
        name = definition["name"]
        if name in steps:
            raise Refusal(f'two steps are named "{name}"', "Give each step a name of its own.")
        definition["after"] = list(dict.fromkeys(definition["after"]))
        _check_work(Step(**definition))
        _check_place(Step(**definition))
        for phase in definition.keys() & {WHEN, WAIT_FOR, FOR_EACH}:
            definition[phase] = without_semicolons(definition[phase])
        steps[name], previous = definition, [name]
    _check_signals(list(steps.values()))
    _check_order({name: definition["after"] for name, definition in steps.items()})
    return list(steps.values())


def unknown_step(name: str, names: list[str], where: str) -> Refusal:
    alike = [each for each in names if each.strip().lower() == name.strip().lower()]
    listed = ", ".join(map(quoted, names[:20])) + (", ..." if len(names) > 20 else "")
    hint = f"Did you mean {quoted(alike[0])}?" if alike else f"The steps are {listed}."
    return Refusal(f"{where} names {quoted(name)}, and there is no such step", hint)


def _typed(fields: Any, position: int) -> Definition:
    if not isinstance(fields, dict):
        raise Refusal(f"step {position} is not a JSON object", _USE_STEP)
    name = fields.get("name")
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME_CHARACTERS:
        raise Refusal(f"step {position} needs a name of 1 to 200 characters", "Give it one in p_name.")
    given = {key: value for key, value in fields.items() if value is not None}
    for key, value in given.items():
        if key not in _TYPES:
            raise Refusal(f'step "{name}" has the unknown option {quoted(key)}', _USE_STEP)
        names = value if isinstance(value, list) else []
        if type(value) is not _TYPES[key] or not all(isinstance(each, str) for each in names):
            raise Refusal(f'step "{name}" cannot have {quoted(str(value))} as its p_{key}', _USE_STEP)
    return {key: value for key, value in given.items() if value != Step._field_defaults.get(key)}


def _check_work(step: Step) -> None:
    def refuse(fault: str, hint: str) -> None:
        raise Refusal(f'step "{step.name}" {fault}', hint)

    only_waits = step.payload is None and (step.delay or step.signal or step.wait_for or step.for_each)
    if step.channel is None and not only_waits and not (step.payload or "").strip():
        refuse("has nothing to run", "Give SQL in p_payload, or a channel in p_channel.")
    if step.senders is not None and step.signal is None:
        refuse("has p_senders without p_signal", "They are the roles that may send its signal.")
    if step.channel is not None and step.atomic:
        refuse("has a channel, to which p_atomic does not apply", "It is for a step's own SQL.")
    if step.batch and not step.suits_batches:
        hint = (
            "It needs one plain statement of up to 16 KiB that runs here, and neither notifies nor reports."
        )
        refuse("cannot share a transaction, as p_batch asks", hint)
    if not 1 <= step.max_parallel <= MAX_PARALLEL:
        refuse(f"has p_max_parallel {step.max_parallel}", "It must be 1 to 1000.")
    if step.max_parallel > 1 and step.for_each is None and step.databases is None:
        refuse(
            "has p_max_parallel without p_for_each", "Steps that do not follow each other run side by side."
        )
    if not 0 <= (step.max_retries or 0) < 2**31:
        refuse(f"has p_max_retries {step.max_retries}", "It must be 0 or more.")
    for phase in (WHEN, WAIT_FOR, FOR_EACH):
        sql = getattr(step, phase)
        if sql is not None and statement_count(sql) != 1:
            what = "query" if phase == FOR_EACH else "condition"
            refuse(f"needs one {what} in p_{phase}", "Put anything longer in a function, and call that.")


def _check_place(step: Step) -> None:
    has_sql = step.when or step.wait_for or step.for_each or (step.payload and step.channel is None)
    if step.databases is None:
        if (step.server or step.database) and not has_sql:
            raise Refusal(
                f'step "{step.name}" has no SQL for p_server or p_database to apply to',
                "Leave them out. A channel's action always runs here.",
            )
    elif (step.for_each, step.database) != (None, None):
        raise Refusal(
            f'step "{step.name}" has p_databases beside p_for_each or p_database',
            "The databases are its items. Leave one of the two out.",
        )
    elif step.payload is None and step.channel is None:
        raise Refusal(f'step "{step.name}" has nothing to run in p_databases', "Give SQL in p_payload.")


def _check_signals(steps: list[Definition]) -> None:
    takers: dict[str, str] = {}
    for step in steps:
        if SIGNAL in step and (first := takers.setdefault(step[SIGNAL], step["name"])) != step["name"]:
            raise Refusal(
                f'steps "{first}" and "{step["name"]}" both wait for signal {quoted(step[SIGNAL])}',
                "Give each a signal of its own, or let one wait and the other follow it.",
            )


def _check_order(after: dict[str, list[str]]) -> None:
    for name, earlier in after.items():
        for each in earlier:
            if each not in after:
                raise unknown_step(each, list(after), f'p_after of step "{name}"')
    try:
        TopologicalSorter(after).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        raise Refusal(
            f'step "{circle[0]}" would wait for itself: ' + " follows ".join(map(quoted, circle[:20])),
            "Without p_after a step follows the one before it. p_after := '{}' starts it at once.",
        ) from None


def with_current_sql(as_started: list[Definition], current: list[Definition]) -> list[Definition]:
    """A run's steps in their old order, each as it is now defined. One that was removed stays as it was."""
    by_name = {definition["name"]: definition for definition in current}
    return [by_name.get(old["name"], old) | {"after": old["after"]} for old in as_started]
