"""Routes, and turning a page or an action into a response."""

import asyncio
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

from aiohttp import web

from pg_relay.client.database import Database, QueryFailed
from pg_relay.connection import CannotConnect
from pg_relay.failure import Failure
from pg_relay.web import rendering
from pg_relay.web.actions import ACTIONS
from pg_relay.web.connections import Connections
from pg_relay.web.guard import Guard, add_headers, redirect
from pg_relay.web.pages import PAGES
from pg_relay.web.visit import BadRequest, NeedsForm, NotFound, Page, Visit

# Carries what came of an action to the page that follows it.
_OUTCOME_COOKIE = "pg_relay_outcome"
_LONGEST_OUTCOME = 300
_HTTP_STATUSES = {"42704": 404, "42501": 403}


class Dashboard:
    def __init__(self, dsn: str | None, zone: str | None, guard: Guard) -> None:
        self._connections, self._zone, self._guard = Connections(dsn), zone, guard

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard.admit])
        app.on_response_prepare.append(add_headers)
        # add_static() refuses symbolic links, and some installers make every file of a package one.
        for file in Path(__file__).with_name("static").iterdir():
            app.router.add_get(f"/static/{file.name}", partial(_static, file))
        for path, page in PAGES.items():
            app.router.add_get(path, partial(self._show, page))
        for name, action in ACTIONS.items():
            app.router.add_post(f"/do/{name}", partial(self._act, action))
        app.router.add_get("/{path:(?!do/).*}", partial(self._show, _no_such_page))
        return app

    async def _show(self, page: Callable[[Visit], Page], request: web.Request) -> web.Response:
        # A refresh must not use up the outcome that the reader's next page is to show.
        outcome = "" if "X-Refresh" in request.headers else request.cookies.get(_OUTCOME_COOKIE, "")
        kind, _, sentence = unquote(outcome).partition(":")
        frame = {"url": request.rel_url, "form_key": self._guard.form_key, "outcome": (kind, sentence)}

        def render(db: Database) -> str:
            visit = Visit.of(db, request.query, self._zone)
            return rendering.render(page(visit), visit=visit, **frame)

        try:
            response = web.Response(text=await self._connections.run(render), content_type="text/html")
        except Failure as failure:
            status = _status_of(failure)
            problem = Page("failure", failure=failure, status=status, is_down=_is_down(failure))
            text = rendering.render(problem, visit=None, **frame)
            response = web.Response(text=text, status=status, content_type="text/html")
        if outcome:
            response.del_cookie(_OUTCOME_COOKIE)
        return response

    async def _act(self, action: Callable[[Visit], str], request: web.Request) -> web.Response:
        """Its arguments are in the URL, because a browser would change the line breaks in a field.

        The form's own fields hold only what the reader has typed.
        """
        typed = {name: text for name, text in (await request.post()).items() if isinstance(text, str)}
        arguments, back = {**typed, **request.query}, request.query.get("back", "/")
        try:
            outcome = "done:" + await self._connections.run(
                lambda db: action(Visit.of(db, arguments, self._zone))
            )
        except Failure as failure:
            outcome = f"refused:{rendering.sentence(failure.message)} {failure.hint or ''}"
            back = failure.path if isinstance(failure, NeedsForm) else back
        response = redirect(back)
        value = quote(outcome[:_LONGEST_OUTCOME], safe="", errors="replace")
        response.set_cookie(_OUTCOME_COOKIE, value, max_age=30, httponly=True, samesite="Strict")
        return response


async def _static(file: Path, request: web.Request) -> web.FileResponse:
    return web.FileResponse(file)


def _no_such_page(visit: Visit) -> Page:
    raise NotFound("there is no such page")


def _is_down(failure: Failure) -> bool:
    """No connection, one that broke, or a server that is shutting down."""
    if isinstance(failure, QueryFailed):
        return failure.sqlstate is None or failure.sqlstate.startswith(("08", "57P"))
    return isinstance(failure, CannotConnect)


def _status_of(failure: Failure) -> int:
    if isinstance(failure, QueryFailed) and failure.sqlstate in _HTTP_STATUSES:
        return _HTTP_STATUSES[failure.sqlstate]
    return 404 if isinstance(failure, NotFound) else 400 if isinstance(failure, BadRequest) else 503


async def serve(dashboard: Dashboard, host: str, port: int, listening: Callable[[int], None]) -> None:
    """Until SIGTERM or SIGINT. There is no access log, because the first URL holds the token."""
    runner = web.AppRunner(dashboard.application(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    stopped = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    try:
        try:
            await web.TCPSite(runner, host or "0.0.0.0", port).start()
        except (OSError, UnicodeError) as error:
            raise Failure(f"cannot listen on {host}:{port}: {error}", "Choose another with --http.") from None
        listening(runner.addresses[0][1])
        await stopped.wait()
    finally:
        await runner.cleanup()
