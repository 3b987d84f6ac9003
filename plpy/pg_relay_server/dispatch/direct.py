"""pgrelay.claim(), which does in one transaction what a Processor does over its polls."""

import json
from collections.abc import Mapping

from pg_relay_server.dispatch.claim import Claim
from pg_relay_server.dispatch.hooks import Hooks
from pg_relay_server.dispatch.policy.capacity import Capacity
from pg_relay_server.dispatch.policy.lines import WORKFLOW_LANE, Clock, Lines
from pg_relay_server.dispatch.policy.rows import Claimer
from pg_relay_server.dispatch.policy.sessions import IdleSessions
from pg_relay_server.dispatch.policy.turns import WORKFLOW, Lane, Rota, Source
from pg_relay_server.dispatch.protocol import WORKFLOW_ROWS, Head, Line, Run, Sweep
from pg_relay_server.dispatch.recover import recover
from pg_relay_server.dispatch.store import lines
from pg_relay_server.dispatch.store.statement import Statement, now_us

# Dealing costs 6 µs a slot, used or not.
_MOST_SLOTS = 10_000
# So that a caller's claims take turns, its session keeps the last few lines served, and each lane's rota.
_LINES_REMEMBERED = 64
_RECALL = Statement("SELECT current_setting('pgrelay.turns', true)")
_REMEMBER = Statement("SELECT set_config('pgrelay.turns', $1, false)", "text")


def claim(claimer: Claimer, limits: Mapping[str, int], hooks: Hooks) -> list[Run]:
    recover(claimer.channels, hooks)
    names, rotas = json.loads(_RECALL.value() or "[[], {}]")
    served = dict.fromkeys(Line(*name) for name in names)
    lanes = {name: Lane(min(size, _MOST_SLOTS)) for name, size in limits.items()}
    capacity = Capacity(lanes | {WORKFLOW_ROWS: WORKFLOW_LANE})
    capacity.rotas |= {lane: Rota(*rota) for lane, rota in rotas.items()}

    clock, places = Clock(0, now_us()), {line: place for place, line in enumerate(served)}
    table, claim = Lines(capacity), Claim(claimer, hooks, clock.server_us, IdleSessions())
    heads = _heads(claimer, clock.server_us)
    heads.sort(key=lambda head: (places.get(head.line, -1), not head.line.source, head.run_at_us))
    table.swept(heads, clock)
    while not claim.is_full and (dealt := table.deal()):
        for entry, slots in dealt:
            runs_before = len(claim.runs)
            front = claim.take(table.want(entry, slots))
            table.answered(entry, front, clock)
            is_spent = entry.share.lane == WORKFLOW_ROWS and front.more  # Or this loop would never end.
            capacity.release(entry.share, 0 if is_spent else slots - (len(claim.runs) - runs_before))
            if front.was_served:
                served.pop(entry.line, None)
                served[entry.line] = None
    if claim.runs:
        _REMEMBER(json.dumps([list(served)[-_LINES_REMEMBERED:], capacity.rotas]))
    return claim.runs


def _heads(claimer: Claimer, at_us: int) -> list[Head]:
    """The lines that claim() may take from, none of them in batches.

    A workflow's steps go only to a caller that names their channel. Other servers are left to Processors.
    """
    swept = lines.sweep(claimer, Sweep(), at_us)
    heads = list(swept.heads)
    while swept.last:
        swept = lines.sweep(claimer, Sweep(after=swept.last), at_us)
        heads += swept.heads
    return [
        head._replace(is_batch=False)
        for head in heads
        if not head.line.server and (claimer.channels is not None or not _is_of_workflow(head.line))
    ]


def _is_of_workflow(line: Line) -> bool:
    return line.source != "" and Source.named(line.source).kind == WORKFLOW
