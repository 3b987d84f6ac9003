"""Celery on a local Redis, at its quickest: no results, no persistence, early acknowledgement, deep prefetch.

As a program, it is the worker.
"""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg
from celery import Celery

from verification.bench.stage import wait_until

# Celery keeps no record of a success here, so the work itself is all there is to count.
SUCCESSES = "SELECT count(*) FROM sink"


@contextmanager
def broker() -> Iterator[str]:
    """The url of a new Redis, which listens on a private socket alone."""
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder) / "redis.sock"
        command = ["redis-server", "--port", "0", "--unixsocket", str(socket), "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as redis:
            try:
                wait_until("Redis", socket.exists)
                yield f"redis+socket://{socket}"
            finally:
                redis.kill()


def _app(url: str) -> Celery:
    app = Celery(broker=url, set_as_current=False)
    app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=100)
    return app


def fill(url: str, count: int) -> None:
    with _app(url) as app, app.producer_or_acquire() as producer:
        for n in range(1, count + 1):
            app.send_task("work", [n], producer=producer, ignore_result=True)


def _work(url: str, dsn: str, pool: str, concurrency: str) -> None:
    app, own = _app(url), threading.local()

    @app.task(name="work")
    def work(n: int) -> None:
        if not hasattr(own, "connection"):
            own.connection = psycopg.connect(dsn, autocommit=True, prepare_threshold=0)
        own.connection.execute("INSERT INTO sink (n) VALUES (%s)", [n])

    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel", "warning"]
    app.worker_main(["worker", "--pool", pool, "--concurrency", concurrency, *quiet])


if __name__ == "__main__":
    _work(*sys.argv[1:])
