"""A real `pg_relay web`, and plain HTTP to it."""

import http.client
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from tests.support import wait_for


@dataclass(frozen=True)
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str


class Site:
    def __init__(self, url):
        self.url, self.port = url, urlsplit(url).port
        self.origin, self.token = url.split("/?token=")
        self.cookie = self.ask("GET", f"/?token={self.token}").headers["Set-Cookie"].split(";")[0]

    def ask(self, method, path, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())

    def get(self, path, **headers):
        return self.ask("GET", path, Cookie=self.cookie, **headers)

    def post(self, path, key, **headers):
        form = "application/x-www-form-urlencoded"
        return self.ask(
            "POST", path, urlencode({"key": key}), Cookie=self.cookie, Content_Type=form, **headers
        )

    def form_key(self):
        return re.search(r'name="key" value="(\w+)"', self.get("/jobs").text)[1]


@contextmanager
def serving(dsn, *flags, token=None, **environment):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PG_RELAY_")}
    command = [sys.executable, "-m", "pg_relay", "web", "--dsn", dsn, "--http", "127.0.0.1:0", *flags]
    variables |= {"PG_RELAY_WEB_TOKEN": token or ""} | environment
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert token is None or token not in url
            yield Site(url.replace("$PG_RELAY_WEB_TOKEN", token or ""))
        finally:
            process.terminate()


def refresh(page):
    """Moves the page's clock on until it has refreshed itself once."""
    done = []

    def note(request):
        if "x-refresh" in request.headers:
            done.append(request)

    page.on("requestfinished", note)
    wait_for(lambda: page.clock.fast_forward(3000) or done, message="a refresh")
    page.remove_listener("requestfinished", note)


def comes_to_show(page, locator):
    """Without a reload, and without waiting for the seconds between refreshes."""
    wait_for(lambda: page.clock.fast_forward(3000) or locator.count(), interval=0.1, message=locator)
