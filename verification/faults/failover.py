"""A standby that lags is promoted, and hands out ids that runs in progress already have.

The receiver holds each request at a gate. So the old primary's runs are still in progress when the new
primary launches others under their ids, and they end first: half of them while the answer to that claim is on
its way, when the process cannot yet know that the id has another meaning.
"""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from pg_relay.install import SOURCE_ROOT
from pg_relay.sandbox import Server
from verification.faults.receivers import Receipt
from verification.faults.rig import PATIENCE_SECONDS, ProcessorProcess, Rig, wait_until

# Of each channel: the events that only the old primary has, and then those that only the new one has.
_EVENTS = 16
# Of each channel: the events of each kind that reach the standby.
_REPLICATED = 2
# Room for the runs of both primaries at once.
_CONCURRENCY = 64
# How long the old results have to do harm, while the new runs are held. A poll follows a result at once.
_OLD_RESULTS_SECONDS = 1
# How long a claim's answer is delayed, for old runs to end meanwhile.
_DELAY_SECONDS = 0.5

# A failure is final, so that one answer decides each event.
_CHANNELS = """
    SELECT pgrelay.register_channel(name, kind, action, p_max_retries := 0, p_timeout := '5 min')
    FROM (VALUES ('webhook', 'webhook', '{"url": "${URL}/hook", "secret": "${KEY}"}'),
                 ('sync', 'worker', NULL), ('async', 'worker', NULL), ('atomic', 'worker', NULL)
         ) AS channel (name, kind, action)
"""
_SEND = """SELECT pgrelay.notify(%s, payload, p_concurrency_key := key)
           FROM unnest(%s::text[], %s::text[]) AS event (payload, key)"""
_LEASES = "SELECT run_id, queue_id, channel FROM pgrelay.lease"
_AUDITS = """SELECT id, queue_id, channel, status, date_part('epoch', finished_at), message
             FROM pgrelay.log WHERE channel IN ('sync', 'webhook')"""
_UNRESOLVED = "SELECT 1 FROM pgrelay.queue WHERE resolved_at IS NULL AND channel IN ('sync', 'webhook')"


class Message(NamedTuple):
    name: str
    queue_id: int
    gate: str
    is_refused: bool


class Audit(NamedTuple):
    run_id: int
    queue_id: int
    channel: str
    status: str
    finished: float
    message: str | None = None


@dataclass
class Evidence:
    owed: list[Message] = field(default_factory=list)
    """What reached a standby, or was sent to it after its promotion."""
    dropped: list[Message] = field(default_factory=list)
    """What only an old primary had."""
    forgotten: list[set[tuple[int, str]]] = field(default_factory=list)
    """For each failover, the id and channel of each run in progress that the standby had not heard of."""
    opened: dict[str, float] = field(default_factory=dict)
    """When each gate opened. No request that waited at it was answered earlier."""
    receipts: list[Receipt] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # The last primary's own account.
    audits: list[Audit] = field(default_factory=list)
    failed: set[int] = field(default_factory=set)

    def reused_runs(self) -> set[tuple[int, str]]:
        return set().union(*self.forgotten) & {(row.run_id, row.channel) for row in self.audits}

    def reused_events(self) -> set[int]:
        return {each.queue_id for each in self.owed} & {each.queue_id for each in self.dropped}


def conduct(failovers: int, seed: int, root: Path = SOURCE_ROOT, logs: Path | None = None) -> Evidence:
    """One Processor and one worker, so that an id comes back to the process that has it."""
    evidence, chance = Evidence(), random.Random(seed)
    with Rig(root, _CONCURRENCY, has_processors=False) as rig:
        try:
            rig.sql(_CHANNELS)
            processes = {"sync": rig.start_worker(0), "webhook": rig.start_processor(rig.proxies[1])}
            for number in range(failovers):
                if not evidence.problems:
                    _Failover(rig, processes, evidence, number, chance).run()
            evidence.problems += rig.shut_down()
            evidence.receipts = rig.receivers.receipts
            evidence.audits = [Audit(*row) for row in rig.sql(_AUDITS)]
            evidence.failed = {
                row.id for row in rig.sql("SELECT id FROM pgrelay.events WHERE state = 'failed'")
            }
            return evidence
        finally:
            if logs:
                rig.save_logs(logs)


def _ask(server: Server, sql: str) -> list[Any]:
    with psycopg.connect(server.dsn(), autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else []


class _Failover:
    def __init__(
        self,
        rig: Rig,
        processes: dict[str, ProcessorProcess],
        evidence: Evidence,
        number: int,
        chance: random.Random,
    ) -> None:
        self._rig = rig
        self._processes = processes
        self._evidence = evidence
        self._number = number
        self._chance = chance
        self._channels = chance.sample(list(processes), len(processes))

    def run(self) -> None:
        rig, evidence = self._rig, self._evidence
        standby = rig.server.standby()
        self._replicate_some_work(standby)
        replicated = set(_ask(standby, _LEASES))
        self._fall_behind(standby)
        for channel in self._channels:
            evidence.dropped += self._start(channel, "dropped", ["old", f"claim-{channel}"], _EVENTS)
            evidence.dropped += self._start(channel, "dropped-in-outage", ["outage"], _REPLICATED)
        self._open("lag")
        self._await_receipts([each for each in evidence.owed if each.name.startswith("waiting")])
        leases = set(_ask(rig.server, _LEASES)) - replicated
        evidence.forgotten.append({(run_id, channel) for run_id, _, channel in leases})

        rig.server.stop("immediate")
        self._open("outage")
        standby.promote()
        rig.servers.append(standby)
        rig.sql.close()
        # In the old primary's order, so that each channel is given the ids that it had there.
        for channel in self._channels:
            new = self._send(channel, "new", ["new"], _EVENTS)
            evidence.owed += new
            proxy = self._processes[channel].proxy
            # The first claim may take a single event, so the one that is delayed is that of a later event.
            proxy.delay(new[_EVENTS // 2].name.encode(), partial(self._end_during_claim, channel))
            proxy.target_port = standby.port
            self._await_receipts(new)

        self._open("old")
        time.sleep(_OLD_RESULTS_SECONDS)
        self._open("new")
        self._await("the queue to drain", lambda: not rig.sql(_UNRESOLVED))

    def _end_during_claim(self, channel: str) -> None:
        self._open(f"claim-{channel}")
        time.sleep(_DELAY_SECONDS)

    def _replicate_some_work(self, standby: Server) -> None:
        """Runs that outlast the failover, runs that end unknown to the standby, and events behind those."""
        for channel in self._channels:
            self._evidence.owed += [
                *self._start(channel, "running", ["old"], _REPLICATED),
                *self._start(channel, "finishing", ["lag"], _REPLICATED, is_keyed=True),
                *self._send(channel, "waiting", ["old"], _REPLICATED, is_keyed=True),
            ]
        rows = "SELECT id, run_id FROM pgrelay.queue ORDER BY id"
        self._await("the standby", lambda: _ask(standby, rows) == _ask(self._rig.server, rows))

    def _fall_behind(self, standby: Server) -> None:
        _ask(standby, "ALTER SYSTEM SET primary_conninfo = ''")
        _ask(standby, "SELECT pg_reload_conf()")
        self._await("replication to stop", lambda: not self._rig.sql("TABLE pg_stat_replication"))
        # A sequence is logged up to 32 values ahead. Draw those, as other work would.
        ((logged,),) = _ask(standby, "SELECT last_value FROM pgrelay.log_id_seq")
        self._rig.sql(
            """SELECT nextval('pgrelay.log_id_seq')
               FROM generate_series(1, %s - (SELECT last_value FROM pgrelay.log_id_seq))""",
            logged,
        )

    def _send(
        self, channel: str, kind: str, gates: list[str], count: int, is_keyed: bool = False
    ) -> list[Message]:
        """The receiver accepts most of the old primary's, and refuses most of the new one's."""
        names = [f"{kind}-{channel}-{self._number}-{index}" for index in range(count)]
        gate_of = {name: f"{gate}-{self._number}" for name, gate in zip(names, cycle(gates))}
        refused = self._chance.sample(names, count * 3 // 4 if kind == "new" else count // 4)
        payloads = [
            json.dumps({"name": name, "seconds": 0, "gate": gate_of[name], "refuse": name in refused})
            for name in names
        ]
        keys = [f"{channel} {index}" if is_keyed else None for index in range(count)]
        sent = zip(names, self._rig.sql(_SEND, channel, payloads, keys), strict=True)
        return [Message(name, queue_id, gate_of[name], name in refused) for name, (queue_id,) in sent]

    def _start(
        self, channel: str, kind: str, gates: list[str], count: int, is_keyed: bool = False
    ) -> list[Message]:
        messages = self._send(channel, kind, gates, count, is_keyed)
        self._await_receipts(messages)
        return messages

    def _await_receipts(self, messages: list[Message]) -> None:
        names, receipts = {each.name for each in messages}, self._rig.receivers.receipts
        self._await(f"{messages[-1].name} and its like", lambda: names <= {each.name for each in receipts})

    def _await(self, what: str, condition: Callable[[], object]) -> None:
        """Once a process has died, nothing more is waited for."""

        def has_died() -> bool:
            return any(each.process.poll() is not None for each in self._processes.values())

        if not wait_until(lambda: has_died() or condition(), PATIENCE_SECONDS) or has_died():
            self._evidence.problems.append(f"waited in vain for {what}")

    def _open(self, gate: str) -> None:
        gate = f"{gate}-{self._number}"
        self._evidence.opened[gate] = time.time()
        self._rig.receivers.gate(gate).set()


def misattributed(evidence: Evidence) -> Iterator[str]:
    """Each result in the audit log is the answer to a request of that very event."""
    received = {receipt.name for receipt in evidence.receipts}
    messages = {message.queue_id: message for message in evidence.owed}
    for row in evidence.audits:
        if not (message := messages.get(row.queue_id)):
            yield f"run {row.run_id} is audited {row.status}, for an event that this server was never sent"
        elif row.status == "interrupted" and (
            not message.name.startswith("new") or _ended_with_its_process(row)
        ):
            continue
        elif row.status != ("error" if message.is_refused else "ok") or message.name not in received:
            yield f"{message.name} is audited {row.status}, which is not what its receiver answered"
        elif row.finished < evidence.opened[message.gate]:
            yield f"{message.name} is audited {row.status} before its receiver had answered"


def _ended_with_its_process(row: Audit) -> bool:
    """A thread whose lease is gone is stopped by ending its process, with the runs beside it."""
    return (row.channel, row.message) == ("sync", "its worker was shut down")


def lost(evidence: Evidence) -> Iterator[str]:
    results = Counter(row.queue_id for row in evidence.audits if row.status != "interrupted")
    for message in evidence.owed:
        if results[message.queue_id] != 1:
            yield f"{message.name} has {results[message.queue_id]} results in the audit log"
        if message.is_refused and message.queue_id not in evidence.failed:
            yield f"{message.name} was refused, and is not kept as failed"
    for message_id, count in Counter(
        id_ for id_, _ in {(each.message_id, each.name) for each in evidence.receipts}
    ).items():
        if count > 1:
            yield f"{count} messages share the id {message_id}, so a receiver would drop all but one"


def reused(evidence: Evidence) -> Iterator[str]:
    """A failover proves nothing unless ids came round again."""
    for number, forgotten in enumerate(evidence.forgotten, 1):
        for channel in {"sync", "webhook"} - {channel for _, channel in forgotten & evidence.reused_runs()}:
            yield f"failover {number} gave channel {channel} no id of a run that it had in progress"
    if sum(gate.startswith("claim") for gate in evidence.opened) < 2 * len(evidence.forgotten):
        yield "the answer to a new primary's claim was not delayed"
    if not evidence.reused_events():
        yield "no event's id was handed out again"


def processors(evidence: Evidence) -> Iterator[str]:
    yield from evidence.problems


def check(evidence: Evidence) -> dict[str, list[str]]:
    """The violations of each rule that has any."""
    rules = misattributed, lost, reused, processors
    return {rule.__name__: found for rule in rules if (found := list(rule(evidence)))}
