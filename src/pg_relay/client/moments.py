"""Times as people type them after a flag."""

import re

from pg_relay.client.database import Database, QueryFailed
from pg_relay.failure import Failure

_HINT = 'Give an age such as 12h, 30m or "2 days", or a time such as "2027-03-01 09:00" or yesterday.'
_TIME = re.compile(r"\d{4}-\d\d?-\d\d?|(now|today|yesterday|tomorrow)\b", re.IGNORECASE)
# It needs a unit: PostgreSQL would take 12 for seconds, and 09:00 for nine hours.
_AGE = re.compile(r"-?\s*((?:[\d.]+\s*[a-z]+?[\s,]*)+?)(?:ago)?", re.IGNORECASE)


def moment(db: Database, text: str | None) -> str | None:
    """An instant in ISO 8601. An age counts back from now, and a time without a zone is in the session's."""
    if text is None:
        return None
    text = text.strip()
    try:
        if _TIME.match(text):
            return str(db.row("SELECT pgrelay._checked_time(%(text)s) AS at", text=text)["at"])
        if age := _AGE.fullmatch(text):
            return str(db.row("SELECT now() - %(age)s::text::interval AS at", age=age[1])["at"])
    except QueryFailed as failure:
        names_the_fix = failure.sqlstate == "22023" and failure.hint
        if names_the_fix or not (failure.sqlstate or "").startswith("22"):
            raise
    raise Failure(f'"{text}" is neither an age nor a time', _HINT)
