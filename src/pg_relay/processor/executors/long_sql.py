"""Scanning a user's SQL without making other runs late. A megabyte of short tokens takes about a second."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import TypeVar, cast

from pg_relay.processor.postgres.connecting import SESSION_IDLE_SECONDS
from pg_relay.processor.postgres.session import Session

# A thread scans whatever is longer than this.
_LONG_CHARACTERS = 4096
_PING_SECONDS = SESSION_IDLE_SECONDS / 4

# Each busy thread slows the event loop. So texts of like length, within a factor of 16, share one.
_threads: defaultdict[int, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))

_Finding = TypeVar("_Finding")


async def scan(scanner: Callable[[str], _Finding], sql: str, session: Session) -> _Finding:
    """`scanner` is a function of sql_text. The run's session is kept from its idle timeout meanwhile."""
    if len(sql) <= _LONG_CHARACTERS:
        return scanner(sql)
    thread = _threads[len(sql).bit_length() // 4]
    finding = asyncio.get_running_loop().run_in_executor(thread, _remembered, scanner, sql)
    try:
        while not (await asyncio.wait([finding], timeout=_PING_SECONDS))[0]:
            await session.call("")
    finally:
        finding.cancel()
    return cast("_Finding", finding.result())


@lru_cache(maxsize=8)  # All the items of a step have the same SQL.
def _remembered(scanner: Callable[[str], object], sql: str) -> object:
    return scanner(sql)
