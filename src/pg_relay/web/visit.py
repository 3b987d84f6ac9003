"""What a page is given, and what it gives back."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from pg_relay.client.database import Database, Row, instant
from pg_relay.failure import Failure

_SESSION = """
    SELECT now(), current_setting('TimeZone') AS zone, v.name AS role, v.is_admin, v.sees_all,
           pg_has_role('pgrelay_user', 'USAGE') AS is_user, pg_is_in_recovery() AS is_standby
    FROM pgrelay._viewer() AS v"""


class BadRequest(Failure):
    pass


class NotFound(Failure):
    pass


class NeedsForm(Failure):
    """A button cannot act by itself. The reader is taken to the page at `path`, which asks for more."""

    def __init__(self, message: str, hint: str, path: str) -> None:
        super().__init__(message, hint)
        self.path = path


class Page:
    """A template's name, and what to fill it with."""

    def __init__(self, template: str, **facts: object) -> None:
        self.template, self.facts = template, facts


@dataclass(frozen=True)
class Visit:
    db: Database
    query: Mapping[str, str]
    now: datetime
    zone: str
    role: str
    is_admin: bool
    sees_all: bool
    is_user: bool
    is_standby: bool

    @classmethod
    def of(cls, db: Database, query: Mapping[str, str], zone: str | None) -> "Visit":
        if any("\0" in value for value in query.values()):
            raise BadRequest("the address holds a NUL character")
        db.use_zone(zone)
        session = db.row(_SESSION)
        return cls(db, query, instant(session.pop("now")), **session)

    def may_act(self, row: Row | None = None) -> bool:
        """Whether to offer buttons for a row, or for what has no owner. The server has the last word."""
        is_own = self.is_user and row is not None and row.get("owner") == self.role
        return (self.is_admin or is_own) and not self.is_standby

    def text(self, name: str) -> str:
        if name not in self.query:
            raise BadRequest(f'the address lacks "{name}"')
        return self.query[name]

    def search(self) -> str | None:
        return self.query.get("q", "").strip() or None

    def number(self, name: str) -> int:
        text = self.text(name).strip()
        if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) < 2**63):
            raise BadRequest(f'"{name}" must be a whole number, not "{text[:40]}"')
        return int(text)

    def optional_number(self, name: str) -> int | None:
        return self.number(name) if name in self.query else None

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        chosen = self.query.get(name, "").strip().lower()
        if chosen and chosen not in choices:
            raise BadRequest(f'"{name}" cannot be "{chosen[:40]}"', f"It is one of: {', '.join(choices)}.")
        return chosen or None
