"""What the Processor still has to tell the database. It is kept until a poll has answered it."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pg_relay.processor.notices import Notices
from pg_relay.processor.postgres.session import Session
from pg_relay_server.dispatch.protocol import Attachment, LostBatch, Note, Report, Sighting

# Each run on another server waits for a poll, so a poll with 300 reports would leave its sessions idle.
_REPORTS_BESIDE_ATTACHMENTS = 32


@dataclass
class Outbox:
    reports: list[Report] = field(default_factory=list)
    sessions: dict[int, Session] = field(default_factory=dict)
    """By run: sessions that have been reset, and stay on that run's lease until it is reported."""
    notes: list[Note] = field(default_factory=list)
    lost_batches: list[LostBatch] = field(default_factory=list)
    attachments: list[tuple[Attachment, "asyncio.Future[bool]"]] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    """They can wait for the next poll. If that is lost, the database asks again."""

    def __bool__(self) -> bool:
        return bool(self.reports or self.notes or self.lost_batches or self.attachments)

    def note(self, run_id: int, notices: Notices) -> None:
        self.notes.append(Note(run_id, notices.lines(), notices.warning))

    def take(self, max_reports: int) -> "Outbox":
        """Removes what the next poll will say. Sessions go with the last report, so none is on a lease."""
        if any(attachment.remote for attachment, _ in self.attachments):
            max_reports = min(max_reports, _REPORTS_BESIDE_ATTACHMENTS)
        reports, rest = self.reports[:max_reports], self.reports[max_reports:]
        taken = replace(self, reports=reports, sessions={} if rest else self.sessions)
        self.reports, self.sessions = rest, self.sessions if rest else {}
        self.notes, self.lost_batches, self.attachments, self.sightings = [], [], [], []
        return taken

    def put_back(self, unanswered: "Outbox") -> None:
        """After a failed poll. Results can be sent twice. An attachment is in doubt, so it is refused."""
        self.reports += unanswered.reports
        self.notes += unanswered.notes
        self.lost_batches += unanswered.lost_batches
        unanswered.answer_attachments([])

    def drop(self, run_ids: Sequence[int]) -> None:
        """Says nothing more of these runs."""
        self.reports = [report for report in self.reports if report.run_id not in run_ids]
        for run_id in self.sessions.keys() & run_ids:
            self.sessions.pop(run_id).close()
        refused = [each for each in self.attachments if each[0].run_id in run_ids]
        self.attachments = [each for each in self.attachments if each not in refused]
        Outbox(attachments=refused).answer_attachments([])

    def answer_attachments(self, attached: Sequence[int]) -> None:
        for attachment, answer in self.attachments:
            if not answer.done():
                answer.set_result(attachment.run_id in attached)


def storable_json(poll: dict[str, Any], encoding: str) -> str:
    """Text from elsewhere, such as a mail server, may have characters that this database cannot hold.

    Names came from the database, and stay as they are even if Python's codec lacks a character of theirs.
    """
    text = json.dumps(poll)
    if "\\u" not in text:
        return text
    told = {part: poll[part] for part in ("reports", "notes", "lost_batches", "sightings") if part in poll}
    return json.dumps(poll | _storable(told, encoding))


def _storable(value: Any, encoding: str) -> Any:
    if isinstance(value, str):
        return value.replace("\0", "?").encode(encoding, "replace").decode(encoding)
    if isinstance(value, list):
        return [_storable(item, encoding) for item in value]
    if isinstance(value, dict):
        return {key: _storable(item, encoding) for key, item in value.items()}
    return value
