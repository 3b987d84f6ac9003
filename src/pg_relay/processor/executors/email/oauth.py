"""Where the OAuth access token for a mail server comes from. Tokens expire, so none is kept for long."""

import asyncio
import math
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

COMMAND_SECONDS = 30
# A burst of emails shares one run of the command. Tools renew a token some minutes before it expires.
KEEP_SECONDS = 60


class NoToken(Exception):
    """The message quotes nothing that was read, since senders can see it in the audit log."""


class Token:
    def __init__(self, fetch: Callable[[], bytes]) -> None:
        self._fetch = fetch
        self._fetching = asyncio.Lock()
        self._value = b""
        self._fetched_at = -math.inf

    async def get(self) -> bytes:
        async with self._fetching:
            if time.monotonic() - self._fetched_at > KEEP_SECONDS:
                words = (await asyncio.to_thread(self._fetch)).removeprefix(b"\xef\xbb\xbf").split()
                if len(words) != 1 or words[0].startswith(b"{"):
                    raise NoToken("the token's file or command must give the access token and nothing else")
                self._value, self._fetched_at = words[0].strip(b'"'), time.monotonic()
            return self._value

    def forget(self) -> None:
        self._fetched_at = -math.inf


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise NoToken(f"the token's file cannot be read: {error.strerror}") from None


def run_command(arguments: Sequence[str]) -> bytes:
    try:
        return subprocess.run(
            arguments, stdin=subprocess.DEVNULL, capture_output=True, timeout=COMMAND_SECONDS, check=True
        ).stdout
    except subprocess.CalledProcessError as error:
        raise NoToken(f"the token's command exited with status {error.returncode}") from None
    except subprocess.TimeoutExpired:
        raise NoToken(f"the token's command took more than {COMMAND_SECONDS} s") from None
    except OSError as error:
        raise NoToken(f"the token's command cannot be run: {error.strerror}") from None
