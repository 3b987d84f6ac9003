"""What the workflow part's SQL functions ask of Python. They have checked the caller, and hold the locks."""

from collections.abc import Callable
from typing import Any

from pg_relay_server.dispatch.store.statement import Record, as_json
from pg_relay_server.workflow import advance
from pg_relay_server.workflow.policy import definitions
from pg_relay_server.workflow.policy.definitions import Refusal
from pg_relay_server.workflow.policy.graph import Graph
from pg_relay_server.workflow.policy.progress import Progress


def answer(request: Record) -> str:
    """SQL raises a refusal, so that users see no traceback."""
    try:
        return as_json({"answer": _REQUESTS[request["what"]](**request["arguments"])})
    except Refusal as refusal:
        return as_json({"refusal": refusal.message, "hint": refusal.hint})


def _resume(
    state: Record, as_started: list[Record], current: list[Record], start: str | None, skip: list[str]
) -> Record:
    steps = definitions.with_current_sql(as_started, current)
    graph = Graph(steps)

    def number_of(name: str | None, argument: str) -> int:
        if name is None or name not in graph.numbers:
            raise definitions.unknown_step(name or "", list(graph.numbers), argument)
        return graph.numbers[name]

    progress = Progress(graph, state)
    again_from = None if start is None else number_of(start, "p_from")
    progress.resume(Graph(as_started), again_from, [number_of(name, "p_skip") for name in skip])
    return {"state": progress.state, "steps": steps}


_REQUESTS: dict[str, Callable[..., Any]] = {
    "check": definitions.checked,
    "cancel": advance.cancel,
    "resume": _resume,
}
