"""Attaching a report of up to 10 MiB without holding up the Processor's other runs.

The email package and aiosmtplib each pass regular expressions over the whole message. That takes half a
second, during which not even a thread would let go of the GIL. So they are given a message with a one-line
placeholder, and the report is encoded in its place, piece by piece, as the message is sent.
"""

import asyncio
import base64
import os
import re
from collections.abc import Iterator
from typing import Any

import aiosmtplib

_LINE_BYTES = 57  # What one line of base64 holds.
_PIECE_BYTES = 1000 * _LINE_BYTES

PLACEHOLDER = os.urandom(_LINE_BYTES)


class ReportClient(aiosmtplib.SMTP):
    report: bytes | None = None
    """What to send in place of the attachment whose content is PLACEHOLDER."""

    async def mail(self, sender: str, /, **arguments: Any) -> aiosmtplib.SMTPResponse:
        """Announces the full size, so that a server with a lower limit can refuse at once."""
        if self.report:
            more = _encoded_size(self.report) - _encoded_size(PLACEHOLDER)
            arguments["options"] = [
                f"size={int(option[5:]) + more}" if option.startswith("size=") else option
                for option in arguments["options"]
            ]
        return await super().mail(sender, **arguments)

    async def data(self, message: str | bytes, /, **arguments: Any) -> aiosmtplib.SMTPResponse:
        if not self.report:
            return await super().data(message, **arguments)
        assert isinstance(message, bytes)
        _expect(aiosmtplib.SMTPStatus.start_input, await self.execute_command(b"DATA"))
        for piece in _pieces(message, self.report):
            if not self.protocol:
                raise aiosmtplib.SMTPServerDisconnected("Connection lost")
            self.protocol.write(piece)
            await asyncio.sleep(0)
        return _expect(aiosmtplib.SMTPStatus.completed, await self.execute_command(b"."))


def _pieces(message: bytes, report: bytes) -> Iterator[bytes]:
    """SMTP doubles a dot that starts a line. Base64 has no dots."""
    before, after = re.sub(rb"(?m)^\.", b"..", message).split(_encoded(PLACEHOLDER))
    yield before
    for start in range(0, len(report), _PIECE_BYTES):
        yield _encoded(report[start : start + _PIECE_BYTES])
    yield after


def _encoded(content: bytes) -> bytes:
    return base64.encodebytes(content).replace(b"\n", b"\r\n")


def _encoded_size(content: bytes) -> int:
    lines, rest = divmod(len(content), _LINE_BYTES)
    return lines * len(_encoded(PLACEHOLDER)) + len(_encoded(bytes(rest)))


def _expect(code: int, response: aiosmtplib.SMTPResponse) -> aiosmtplib.SMTPResponse:
    if response.code != code:
        raise aiosmtplib.SMTPDataError(response.code, response.message)
    return response
