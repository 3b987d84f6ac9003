"""Reading a graph. A stored one never changes, so a backend reads it once."""

import json
import sys

from pg_relay_server.dispatch.store.queue import micros
from pg_relay_server.dispatch.store.statement import Statement
from pg_relay_server.schedules.cache import Budget
from pg_relay_server.workflow.policy.graph import Graph

_READ = Statement(
    f"""
    SELECT g.steps::text, ARRAY(
        SELECT json_build_object('timeout_us', {micros("(step ->> 'timeout')::interval")},
                                 'delay_us', {micros("(step ->> 'delay')::interval")},
                                 'databases', pgrelay._as_like(step ->> 'databases'))::text
        FROM jsonb_array_elements(g.steps) AS step) AS derived
    FROM pgrelay._workflow_graph AS g WHERE g.id = $1
    """,
    "bigint",
)

_graphs: dict[int, Graph] = {}
# In bytes: room for four of the largest graphs.
_budget = Budget(_graphs, 72_000_000)
_BYTES_OF_A_STEP = 1000


def read(graph_id: int) -> Graph:
    """It has no steps if it has been purged."""
    if graph_id not in _graphs:
        found = _READ(graph_id)
        if not found:
            return Graph([])
        text = found[0]["steps"]
        steps = zip(json.loads(text), found[0]["derived"], strict=True)
        graph = Graph(step | json.loads(derived) for step, derived in steps)
        _budget.spend(sys.getsizeof(text) + _BYTES_OF_A_STEP * len(graph.steps))
        _graphs[graph_id] = graph
    return _graphs[graph_id]
