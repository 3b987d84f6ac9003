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


async def scan(scanner: Callable[[str], _Finding], sql: str, session: Session | None = None) -> _Finding:
    """`scanner` is a function of sql_text. The session is kept from its idle timeout meanwhile."""
    if len(sql) <= _LONG_CHARACTERS:
        return scanner(sql)
    findings = _findings_in(sql)

    def look() -> None:
        if scanner not in findings:  # Another run may have asked first.
            findings[scanner] = scanner(sql)

    if scanner not in findings:
        looking = asyncio.get_running_loop().run_in_executor(_threads[len(sql).bit_length() // 4], look)
        try:
            while session and not looking.done():
                await session.script("")
                await asyncio.wait([looking], timeout=_PING_SECONDS)
            await looking
        finally:
            looking.cancel()
    return cast("_Finding", findings[scanner])


@lru_cache(maxsize=8)  # All the items of a step have the same SQL.
def _findings_in(sql: str) -> dict[object, object]:
    """By scanner, filled in as they are made."""
    return {}
