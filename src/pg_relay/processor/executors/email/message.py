"""Composing an email from its fields."""

import mimetypes
import re
from contextlib import suppress
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, unquote

import idna

from pg_relay.processor.executors.email.report import PLACEHOLDER
from pg_relay_server.deliveries.fields import Fields
from pg_relay_server.dispatch.protocol import Run

_MAILBOX = r"[^\s<>@,;]+@[\w-]+(?:\.[\w-]+)*"


def checked_sender(text: str) -> str:
    """The sender as a header spells it. All that comes before <address> is the name, commas included."""
    if match := re.fullmatch(rf"({_MAILBOX})|([^<>\r\n]*)<({_MAILBOX})>", text.strip()):
        user, _, domain = (match[1] or match[3]).rpartition("@")
        with suppress(ValueError):
            sender = _with_ascii_domain(Address(unquote((match[2] or "").strip()), unquote(user), domain))
            if [each.addr_spec for each in _addresses(str(sender))] == [sender.addr_spec]:
                return str(sender)
    raise ValueError('write it as db@example.com or "Database <db@example.com>"')


def compose(run: Run, fields: Fields) -> EmailMessage:
    if run.attachment:
        fields = _with_report(fields, run.attachment)
    message = EmailMessage(SMTP.clone(cte_type="7bit"))
    for header in ("From", "To", "Cc", "Bcc", "Reply-To"):  # aiosmtplib takes Bcc out of what it sends.
        if given := fields.get(header.lower().replace("-", "_")):
            addresses = _addresses(given if isinstance(given, str) else ", ".join(given))
            message[header] = [_with_ascii_domain(address) for address in addresses]
    subject = run.subject or fields.get("subject") or f"pg_relay: {run.job_name or run.channel}"
    message["Subject"] = _inert(subject)
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = f"<{run.message_key}@pg-relay.invalid>"
    message["Auto-Submitted"] = "auto-generated"
    # An alert has a subject of its own. Mail readers would show the channel's html instead of its text.
    body, html = fields["body"], None if run.subject else fields.get("html")
    if html and not body:
        message.set_content(html, subtype="html")
    else:
        message.set_content(body)
        if html:
            message.add_alternative(html, subtype="html")
    for attachment in fields.get("attachments", ()):
        filename = _inert(attachment["filename"])
        content = attachment["content"]
        content_type, charset = attachment.get("content_type") or (_type_of(filename), None)
        if not charset and content_type.startswith("text/") and _is_utf8(content):
            charset = "utf-8"  # Text that names no charset is read as ASCII.
        parameters = {"charset": charset} if charset else None
        message.add_attachment(content, *content_type.split("/"), filename=filename, params=parameters)
    return message


def _with_report(fields: Fields, report: dict[str, str]) -> Fields:
    file = {"filename": report["filename"], "content": PLACEHOLDER, "content_type": ("text/csv", "utf-8")}
    return fields | {"body": report["body"], "attachments": [file, *fields.get("attachments", ())]}


def _inert(text: str) -> str:
    """The email package decodes "=?...?=" in a header that it is given, line breaks included."""
    return " ".join(text.replace("=?", "= ?").split())


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def _type_of(filename: str) -> str:
    """Not that of a compressed file's contents, nor message/*, which may not be sent in base64."""
    guess, compression = mimetypes.guess_type(filename)
    is_usable = guess and not compression and not guess.startswith(("message/", "multipart/"))
    return str(guess) if is_usable else "application/octet-stream"


def _addresses(text: str) -> list[Address]:
    return list(SMTP.header_factory("To", text).addresses)


def _with_ascii_domain(address: Address) -> Address:
    """Every server takes this spelling. Python's own codec would send mail for straße.de to strasse.de."""
    if address.domain.isascii():
        return address
    return Address(address.display_name, address.username, idna.encode(address.domain, uts46=True).decode())
