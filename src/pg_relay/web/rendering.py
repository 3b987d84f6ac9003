"""The templates, and the filters that put values into words. Everything is escaped unless it is Markup."""

import json
from datetime import datetime
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from yarl import URL

from pg_relay.client.database import instant
from pg_relay.client.events import MOST_COUNTED
from pg_relay.client.wording import counted, duration, shortened
from pg_relay.web import plots
from pg_relay.web.visit import Page


def render(page: Page, **frame: object) -> str:
    return _ENVIRONMENT.get_template(f"{page.template}.html").render(page.facts | frame)


def sentence(message: str) -> str:
    """The server's messages have no capital and no full stop."""
    start = message[:1] if message.startswith("pg_") else message[:1].upper()
    return start + message[1:] + ("" if message.endswith((".", "?", ";")) else ".")


def _link(path: str, **query: object) -> str:
    """Names go in the query, where a slash or ".." means nothing to a browser."""
    given = urlencode({key: value for key, value in query.items() if value is not None})
    return f"{path}?{given}" if given else path


@jinja2.pass_context
def _here(context: jinja2.runtime.Context, **changes: object) -> str:
    url: URL = context["url"]
    return _link(url.path, **dict(url.query) | changes)


def _day_and_time(at: datetime, now: datetime) -> str:
    day = f"{at:%a} {at.day} {at:%b}" if abs((at - now).days) < 300 else f"{at:%Y-%m-%d}"
    return f"{day} {at:%H:%M:%S}"


@jinja2.pass_context
def _clock(context: jinja2.runtime.Context, text: str) -> str:
    return _day_and_time(instant(text), context["visit"].now)


@jinja2.pass_context
def _when(context: jinja2.runtime.Context, text: str) -> Markup:
    """A time on the clock, with its zone."""
    template = Markup('<time datetime="{}">{} <small>{}</small></time>')
    return template.format(text, _clock(context, text), context["visit"].zone)


@jinja2.pass_context
def _relative(context: jinja2.runtime.Context, text: str, if_past: str = "ago") -> Markup:
    """How far a time is from now, with the clock's time on hover."""
    visit = context["visit"]
    seconds = (instant(text) - visit.now).total_seconds()
    gap = f"{abs(seconds):.0f}s" if abs(seconds) < 10 else duration(abs(seconds))
    words = "now" if gap == "0s" else f"in {gap}" if seconds > 0 else f"{gap} {if_past}"
    template = Markup('<time datetime="{}" title="{} {}">{}</time>')
    return template.format(text, _clock(context, text), visit.zone, words)


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _clipped(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[:longest] + "…"


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("pg_relay.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.globals |= {"link": _link, "here": _here, "strip_bars": plots.strip}
_ENVIRONMENT.filters |= {
    "clock": _clock,
    "when": _when,
    "relative": _relative,
    "duration": lambda seconds: duration(abs(seconds)),
    "counted": counted,
    "thousands": "{:,}".format,
    "capped": lambda count: f"{min(count, MOST_COUNTED):,}{'+' * (count > MOST_COUNTED)}",
    "sentence": sentence,
    "plain": _plain,
    "clipped": _clipped,
    "shortened": shortened,
}
