"""Who gets an answer. Every request passes here first, whatever its path."""

import hmac
from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

_LOOPBACK = ("localhost", "127.0.0.1", "::1")

_NO_TOKEN = "Open the URL that pg_relay web printed, with its token.\n"
_WRONG_TOKEN = "That is not this dashboard's token. If it has &, # or %, write them as %26, %23 and %25.\n"

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Server": "pg_relay",
}


class Guard:
    def __init__(self, token: str, hosts: Iterable[str]) -> None:
        self._token = token
        self._hosts = {*_LOOPBACK, *(host.lower() for host in hosts)}
        self._session = _derived(token, "session")
        # A browser sends a host's cookies to all its ports, so two dashboards need two names.
        self._cookie = f"pg_relay_{_derived(token, 'cookie')[:8]}"
        self.form_key = _derived(token, "form")
        """In every form. Another site can make the browser send the cookie, but cannot read this."""

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._is_our_host(request):
            raise web.HTTPMisdirectedRequest(text="Unknown host. To serve this name, add --allow-host.\n")
        # A + that is pasted into a URL arrives as a space, and base64 tokens are full of them.
        token = request.query.get("token", "").replace("+", " ")
        if request.method == "GET" and _same(token, self._token.replace("+", " ")):
            return self._sign_in(request)
        if not _same(request.cookies.get(self._cookie), self._session):
            raise web.HTTPUnauthorized(text=_WRONG_TOKEN if token else _NO_TOKEN)
        if request.method not in ("GET", "HEAD") and not await self._is_our_form(request):
            raise web.HTTPForbidden(text="This did not come from the dashboard's own page. Reload it.\n")
        return await handler(request)

    def _is_our_host(self, request: web.Request) -> bool:
        """A site whose name has been pointed at this address still sends its own name."""
        try:
            host = URL.build(scheme="http", authority=request.headers.get("Host", "")).raw_host
        except ValueError:
            return False
        reached = request.get_extra_info("sockname", [""])[0]
        return bool(host) and (host in self._hosts or host == reached)

    def _sign_in(self, request: web.Request) -> web.Response:
        """Swaps the token for a cookie, and takes it out of the address bar."""
        response = redirect(str(request.rel_url.without_query_params("token")))
        is_https = request.headers.get("X-Forwarded-Proto") == "https"
        response.set_cookie(self._cookie, self._session, httponly=True, samesite="Lax", secure=is_https)
        return response

    async def _is_our_form(self, request: web.Request) -> bool:
        if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
            return False
        try:
            return _same((await request.post()).get("key"), self.form_key)
        except (ValueError, LookupError):  # Not text, or in an unknown encoding.
            return False


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if request.path.startswith("/static/") else "no-store"


def redirect(path: str) -> web.Response:
    """Only ever to a page of ours: a browser takes //name and /\\name for other sites."""
    is_ours = path.startswith("/") and path[1:2] not in ("/", "\\") and path.isascii() and path.isprintable()
    return web.Response(status=303, headers={"Location": path if is_ours else "/"})


def _derived(token: str, purpose: str) -> str:
    return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()


def _same(given: object, secret: str) -> bool:
    return isinstance(given, str) and hmac.compare_digest(given.encode(errors="replace"), secret.encode())
