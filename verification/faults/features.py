"""What reaches outside the database, and work that is made to stand still."""

import itertools
import json
import time
from contextlib import suppress
from pathlib import Path

import psycopg

from verification.faults import hangs
from verification.faults.rig import wait_until
from verification.faults.workload import LONE, Workload, order

# With more retries than faults can use up: for webhooks and emails, the default. Some are refused once.
_CHANNELS = """
    SELECT pgrelay.register_channel(name, kind, action, p_retry_delay := '100 ms',
                                    p_max_retries := CASE kind WHEN 'worker' THEN 20 END)
    FROM (VALUES ('webhook', 'webhook', '{"url": "${URL}/hook", "secret": "${KEY}"}'),
                 ('email', 'email', '{"to": "ops@example.com"}'),
                 ('sync', 'worker', NULL), ('async', 'worker', NULL), ('atomic', 'worker', NULL)
         ) AS channel (name, kind, action)
"""
_SEND = "INSERT INTO witness.sent SELECT %s, pgrelay.notify(%s, %s)"
_SEND_AND_FAIL = "SELECT 1 / (pgrelay.notify(%s, %s) * 0)"

_HUNG_CHANNEL = """
    SELECT pgrelay.register_channel(%s, 'worker', NULL, p_timeout := '1 s', p_max_retries := 20,
                                    p_retry_delay := '1 ms')
"""
_HANGING = "SELECT run_id FROM pgrelay.queue WHERE channel ~ '^hung-' AND resolved_at IS NULL"

# A prepared transaction keeps its locks through restarts and promotions.
_MID_RUN = "SELECT 1 FROM pgrelay.lease WHERE job_name = 'stalled-locked-in-mid-run'"
_OBSTRUCT = """
    BEGIN;
    SELECT FROM pgrelay.queue WHERE job_name LIKE 'stalled-locked%' FOR UPDATE;
    LOCK TABLE witness.turnstile;
    PREPARE TRANSACTION 'stall'
"""
_CLEAR_THE_WAY = """
    SELECT pgrelay.cancel(id) FROM pgrelay.queue WHERE coalesce(job_name, channel) LIKE 'stalled-%';
    UPDATE witness.divisor SET value = 1
"""


class Deliveries(Workload):
    workers = 16
    jobs = ()
    statements = (LONE,)

    def _set_up(self) -> None:
        self._rig.sql(_CHANNELS)
        for number in range(2):
            self._rig.start_worker(number)

    def _tick(self) -> None:
        chance = self._random.random
        for channel in ("webhook", "email", "sync", "async"):
            if chance() < 0.3:
                name, seconds = self._name(channel), self._random.choice([0, 0.05, 0.5])
                message = json.dumps({"name": name, "seconds": seconds, "refuse_once": chance() < 0.1})
                if chance() < 0.9:
                    self._sql(_SEND, name, channel, message)
                else:
                    self._send_and_roll_back(channel, message)
        if chance() < 0.5:
            name = self._name("handled-atomic")
            self._owe(name, "pgrelay.notify('atomic', %s)", order(name, 0.3, [name]))
        self._retry_at_times()

    def _send_and_roll_back(self, channel: str, message: str) -> None:
        with suppress(psycopg.errors.DivisionByZero):
            self._sql(_SEND_AND_FAIL, channel, message)


class DeliveriesAndStalls(Deliveries):
    def _set_up(self) -> None:
        super()._set_up()
        sql = self._rig.sql
        sql(Path(__file__).with_name("stalls.sql").read_text())
        wait_until(lambda: sql(_MID_RUN), 5)
        sql(_OBSTRUCT)
        for channel in hangs.app.handlers:
            sql(_HUNG_CHANNEL, channel)
        self._hung_worker = self._rig.start_bystander("verification.faults.hangs:app")
        self._hung_channels = itertools.cycle(hangs.app.handlers)
        self._is_to_be_killed = False

    def _tick(self) -> None:
        """One event at a time hangs, so that no other shares the fate of its process."""
        super()._tick()
        hanging = self._sql(_HANGING)
        if not hanging:
            channel = next(self._hung_channels)
            name = self._name(channel)
            self._sql(_SEND, name, channel, json.dumps({"name": name, "seconds": 0}))
            self._is_to_be_killed = channel == "hung-supervisor-killed"
        elif self._is_to_be_killed and hanging[0].run_id:
            self._is_to_be_killed = False
            time.sleep(0.2)  # For the handler to take the GIL.
            self._hung_worker.kill()
            self._hung_worker.start()

    def _wind_down(self) -> None:
        self._rig.sql("ROLLBACK PREPARED 'stall'")
        self._rig.sql(_CLEAR_THE_WAY)
