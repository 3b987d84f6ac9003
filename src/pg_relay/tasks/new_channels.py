"""Channels that senders make while a worker runs, as Django's `using(priority=...)` does."""

import asyncio
import json
from collections.abc import Callable, Collection

from pg_relay.processor.postgres.connecting import ANSWER_SECONDS
from pg_relay.processor.postgres.session import Session, array, within
from pg_relay.tasks.requests import IS_OUR_CHANNEL

_UNSEEN = f"""
    SELECT json_agg(name) FROM pgrelay.channels
    WHERE action_type = 'worker' AND {IS_OUR_CHANNEL} AND name <> ALL ($1::text[])
"""


class NewChannels:
    def __init__(self, known: Collection[str], choose: Callable[[Collection[str]], list[str]]) -> None:
        self._choose = choose
        self._seen = list(known)

    async def look(self, control: Session) -> list[str]:
        """Offers the app each channel once, and returns those that it now has handlers for."""
        reply = await within(ANSWER_SECONDS, control, _UNSEEN, array(self._seen))
        if not (names := json.loads(reply.value or "[]")):
            return []
        chosen = await asyncio.to_thread(self._choose, names)  # It may import modules.
        self._seen += names
        return chosen
