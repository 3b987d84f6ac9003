"""Sending one email, and turning the server's replies into a result."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from email.message import EmailMessage

import aiosmtplib
from aiosmtplib.email import extract_recipients

from pg_relay.processor.attempt import Attempt
from pg_relay.processor.executors.email.message import compose
from pg_relay.processor.executors.email.oauth import NoToken
from pg_relay.processor.executors.email.server import SmtpServer
from pg_relay.processor.executors.email.session import Unencrypted, session
from pg_relay.processor.notices import MAX_MESSAGE_CHARACTERS
from pg_relay_server.deliveries.email import email_of
from pg_relay_server.deliveries.fields import Invalid
from pg_relay_server.dispatch.protocol import Result, Run

# Only for a run that has no timeout. It is the longest wait for one reply that RFC 5321 asks of a client.
SILENCE_SECONDS = 600

_TOO_MANY_CONNECTIONS = (421, 432)
_LOGIN_REQUIRED = 530
_TOO_MANY_RECIPIENTS = (452, 552)  # Older servers say 552, which also means a full mailbox.
_CHECK_SERVER = "Check PG_RELAY_SMTP_URL and the mail server."

Refusals = dict[str, aiosmtplib.SMTPResponse]


class _Traffic:
    """This Processor's emails to one server, which may take only a few connections at a time."""

    def __init__(self) -> None:
        self.sent = 0
        self._sending = 0
        self._one_ended = asyncio.Event()

    @contextmanager
    def sending(self) -> Iterator[None]:
        self._sending += 1
        try:
            yield
            self.sent += 1
        finally:
            self._sending -= 1
            self._one_ended.set()

    async def flows(self, sent_before: int) -> bool:
        """Whether another email has got through since then, or one that is on its way does."""
        while self._sending and self.sent == sent_before:
            self._one_ended.clear()
            await self._one_ended.wait()
        return self.sent > sent_before


class Sender:
    """Shared by all of a Processor's emails."""

    def __init__(self, server: SmtpServer | None, default_sender: str | None) -> None:
        self._server = server
        self._default_sender = default_sender
        self._traffic = _Traffic()
        self._composing = asyncio.Lock()

    async def execute(self, attempt: Attempt) -> Result:
        run, accepted = attempt.run, set(attempt.run.accepted or ())
        try:
            return _with_receipt(await self.deliver(run, accepted), run, accepted)
        except asyncio.CancelledError:  # A timeout or a shutdown may come between two SMTP transactions.
            attempt.aborted = attempt.aborted and _with_receipt(attempt.aborted, run, accepted)
            raise

    async def deliver(self, run: Run, accepted: set[str]) -> Result:
        """One attempt. The caller enforces the run's timeout, by cancelling this.

        The recipients in `accepted` are left out, and each that the server accepts is added to it at once.
        """
        if self._server is None:
            return _error("this Processor has no SMTP server", hint="Set PG_RELAY_SMTP_URL and restart it.")
        try:
            fields = email_of(run.action or "{}", None if run.attachment else run.payload)
        except Invalid as error:  # The channel has changed since notify(), or has no recipient of its own.
            return _error(error.message, final=True, hint=error.hint)
        sender = fields.get("from") or self._default_sender
        if not sender:
            return _error("the email has no sender", hint='Set PG_RELAY_SMTP_FROM, or "from" in the channel.')
        try:
            # A thousand addresses take long enough to make a job late. So do many threads that want the GIL.
            async with self._composing:
                message = await asyncio.to_thread(compose, run, fields | {"from": sender})
        except Exception as error:  # On an odd address, the header parser raises almost anything.
            return _error(f"the email cannot be composed: {error}", final=True)
        return await self._transmit(self._server, run, message, accepted)

    async def _transmit(
        self, server: SmtpServer, run: Run, message: EmailMessage, accepted: set[str]
    ) -> Result:
        where = f"SMTP server {server.host}:{server.port}"
        sent_before = self._traffic.sent
        try:
            with self._traffic.sending():
                async with session(server, None if run.timeout_seconds else SILENCE_SECONDS) as client:
                    if run.attachment:  # Without a byte order mark, Excel does not read UTF-8 as such.
                        client.report = (run.payload or "").encode("utf-8-sig")
                    refused = await _send_in_rounds(client, message, accepted)
        except aiosmtplib.SMTPResponseException as error:
            if error.code in _TOO_MANY_CONNECTIONS and await self._traffic.flows(sent_before):
                return Result("unstarted")  # Our other emails fill the server, so this one waits its turn.
            if isinstance(error, aiosmtplib.SMTPSenderRefused | aiosmtplib.SMTPDataError):
                return _error(f"{where} answered {error.code} {error.message}", _is_final(error.code))
            # A refused greeting or login is not this email's fault, so it is never final.
            return _error(f"{where} answered {error.code} {error.message}", hint=_CHECK_SERVER)
        except Unencrypted as error:
            return _error(f"{where}: {error}", hint="Turn on STARTTLS at the mail server, or use smtps://.")
        except NoToken as error:
            return _error(str(error), hint="Check PG_RELAY_SMTP_TOKEN_FILE or PG_RELAY_SMTP_TOKEN_COMMAND.")
        except (aiosmtplib.SMTPException, OSError, ValueError) as error:
            return _error(f"{where}: {_reason(error)}", hint=_CHECK_SERVER)
        if not refused:
            return Result("ok", command_tag="SENT")
        replies = "; ".join(f"{address}: {code} {text}" for address, (code, text) in refused.items())
        hint = (
            "The other recipients have the email, and no retry sends it to them again." if accepted else None
        )
        return _error(
            f"{where} refused {replies}", all(_is_final(code) for code, _ in refused.values()), hint
        )


def _with_receipt(result: Result, run: Run, accepted: set[str]) -> Result:
    """Has the database remember who has an email that may be sent again."""
    if result.status == "ok" or not accepted:
        return result
    receipt = {"message_key": run.message_key, "queue_id": run.queue_id, "accepted": sorted(accepted)}
    return result._replace(receipt=receipt)


async def _send_in_rounds(client: aiosmtplib.SMTP, message: EmailMessage, accepted: set[str]) -> Refusals:
    """A server that limits the recipients of one transaction is given the rest in further ones.

    In a transaction with no accepted recipient no limit was reached, so there a 552 is a refusal for good.
    """
    refused: Refusals = {}
    waiting = [address for address in dict.fromkeys(extract_recipients(message)) if address not in accepted]
    while waiting:
        try:
            left_out, _ = await client.send_message(message, recipients=waiting)
        except aiosmtplib.SMTPRecipientsRefused as error:
            return refused | {
                each.recipient: aiosmtplib.SMTPResponse(each.code, each.message) for each in error.recipients
            }
        accepted.update(address for address in waiting if address not in left_out)
        waiting = [address for address, reply in left_out.items() if reply.code in _TOO_MANY_RECIPIENTS]
        refused |= {address: reply for address, reply in left_out.items() if address not in waiting}
    return refused


def _is_final(code: int) -> bool:
    return code >= 500 and code != _LOGIN_REQUIRED


def _reason(error: Exception) -> str:
    """asyncio says only "Connect call failed", and leaves the why in the error's number."""
    cause = error.__cause__
    return os.strerror(cause.errno) if isinstance(cause, ConnectionError) and cause.errno else str(error)


def _error(message: str, final: bool = False, hint: str | None = None) -> Result:
    # A server's reply may hold any bytes.
    printable = message[:MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
    return Result("error", printable, hint=hint, final=final)
