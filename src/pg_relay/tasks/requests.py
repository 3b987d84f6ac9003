"""What an app asks of the database. Each is one statement with no state, so a pooler can carry it."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple


class Query(NamedTuple):
    """It returns one JSON value as text. Parameters are text too, which every driver passes alike."""

    sql: str
    """With `{0}`, `{1}` and so on, each once and in order."""
    parameters: Sequence[str | None]


class Options(NamedTuple):
    delay: timedelta | None = None
    run_at: datetime | None = None
    expire_at: datetime | None = None
    key: str | None = None
    merge_key: str | None = None


# SQL for a row of pgrelay.channels that is the caller's or the admins'. Another role could name a channel
# after one of our tasks, and would then read its arguments or call it.
IS_OUR_CHANNEL = "coalesce(owner = current_user, true)"

# A delay counts from the call, by the server's clock.
_RUN_AT = "coalesce({3}::timestamptz, statement_timestamp() + {4}::float8 * interval '1 second', now())"
_CHANNEL = "pgrelay._channel_of_task({0}, {1})"
_NOTIFY = f"""SELECT json_build_array(pgrelay.notify(
    {_CHANNEL}, {{2}}, {_RUN_AT}, {{5}}::timestamptz, {{6}}, p_merge_key := {{7}}))::text"""
# JSON as we write it has no line breaks, and one string is far quicker to pass than an array.
_NOTIFY_MANY = f"""SELECT to_json(pgrelay.notify_many(
    {_CHANNEL}, string_to_array({{2}}, chr(10)), {_RUN_AT}, p_expire_at := {{5}}::timestamptz,
    p_concurrency_keys := array_fill({{6}}, ARRAY[{{7}}::integer]),
    p_merge_keys := array_fill({{8}}, ARRAY[{{9}}::integer])))::text"""


class Send(NamedTuple):
    """Answered by the events' ids."""

    channel: str
    owner: str | None
    """Another role whose channel it may be."""
    payloads: Sequence[str]
    options: Options

    def query(self) -> Query:
        delay, run_at, expire_at, key, merge_key = self.options
        seconds = None if delay is None else str(delay.total_seconds())
        common = self.channel, self.owner, "\n".join(self.payloads), _text(run_at), seconds, _text(expire_at)
        if len(self.payloads) == 1:
            return Query(_NOTIFY, (*common, key, merge_key))
        keys, merge_keys = (str(0 if each is None else len(self.payloads)) for each in (key, merge_key))
        return Query(_NOTIFY_MANY, (*common, key, keys, merge_key, merge_keys))


class Look(NamedTuple):
    """Answered by the fields of a `State`."""

    id: int

    def query(self) -> Query:
        return Query("SELECT pgrelay._task_state({0}::bigint)::text", [str(self.id)])


class Cancel(NamedTuple):
    """Answered by whether there was anything to cancel."""

    id: int

    def query(self) -> Query:
        return Query("SELECT pgrelay.cancel({0}::bigint)::text", [str(self.id)])


class Register(NamedTuple):
    """Answered by the names of other roles' channels, which it left with other options than the code's."""

    declaration: str

    def query(self) -> Query:
        return Query("SELECT to_json(pgrelay._register_app({0}::jsonb))::text", [self.declaration])


Request = Send | Look | Cancel | Register


def _text(at: datetime | None) -> str | None:
    return None if at is None else at.isoformat()
