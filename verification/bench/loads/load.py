"""What a load is, and what several of them need."""

import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import psutil

from verification.bench.results import check
from verification.bench.stage import Database, Stage


class Figure(NamedTuple):
    """A load's own symptom. Its samples stay under the bound, or with `is_floor` reach it."""

    work: str
    unit: str
    bound: float
    statistic: str = "max"
    is_floor: bool = False


Samples = Mapping[Figure, list[float]]


@dataclass(frozen=True)
class Ready:
    """A load that has been set up. Its channels are paused until the canaries are running."""

    flags: tuple[str, ...] = ()
    """For the Processor."""
    act: Callable[[psutil.Process], Samples | None] | None = None
    """Called with the Processor once the canaries are running. They are watched until it returns."""
    afterwards: Callable[[], Samples] | None = None
    """Called once the canaries have been stopped, with the Processor still up."""


SetUp = Callable[[Stage, Database, int], AbstractContextManager[Ready]]


@dataclass(frozen=True)
class Load:
    name: str
    """With its full size in the braces."""
    size: int
    set_up: SetUp
    figures: tuple[Figure, ...] = ()
    times_claims: bool = True
    """False if it does not lie in the queue before the Processor starts."""
    spared_role: str | None = None
    """The role whose SQL is itself meant to take much memory, so that its backends are not measured."""


def filling(fill: Callable[[Database, int], object], *flags: str) -> SetUp:
    @contextmanager
    def set_up(stage: Stage, db: Database, size: int) -> Iterator[Ready]:
        fill(db, size)
        yield Ready(flags)

    return set_up


@contextmanager
def user(stage: Stage, db: Database, name: str = "tenant") -> Iterator[Database]:
    """A connection of a new role that is no admin. Its name starts with `name`."""
    role = f"{name}_{uuid.uuid4().hex}"
    db.execute(f"CREATE ROLE {role} LOGIN IN ROLE pgrelay_user ROLE pgrelay")
    with stage.connect(db.info.dbname, role) as connection:
        yield connection


def command(stage: Stage, db: Database, *arguments: str, status: int = 0) -> tuple[float, str]:
    """Runs `pg_relay` on that database. Returns its seconds and its output."""
    started, dsn = time.perf_counter(), stage.server.dsn(db.info.dbname)
    done = subprocess.run(
        [sys.executable, "-m", "pg_relay", *arguments],
        env=os.environ | {"PG_RELAY_DSN": dsn},
        capture_output=True,
        text=True,
    )
    check(f"the exit status of {arguments[0]} {done.stderr[-300:]}", done.returncode, status)
    return time.perf_counter() - started, done.stdout
