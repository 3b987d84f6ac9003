"""Find a PostgreSQL that has plpython3u, or fetch one."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pg_relay.sandbox.account import process_options

OLDEST_VERSION = 14
FETCHED_VERSION = 18


class SandboxError(Exception):
    """No server could be found or started. The message says what to do."""


@dataclass(frozen=True)
class Binaries:
    bindir: Path
    version: int


def find_postgres(version: int | None = None) -> Binaries:
    """The PostgreSQL that PG_CONFIG or the PATH names if it will do, else conda-forge's, from a cache.

    `version`, or else PG_VERSION, asks for one major version.
    """
    version = version or _version_from_environment()
    if version and version < OLDEST_VERSION:
        raise SandboxError(f"pg_relay needs PostgreSQL {OLDEST_VERSION} or later, not {version}")
    for pg_config in _installed_pg_configs():
        found = _inspect(pg_config)
        if found and version in (None, found.version):
            return found
    return _cached(version or FETCHED_VERSION)


def _version_from_environment() -> int | None:
    typed = os.environ.get("PG_VERSION", "").strip()
    if not typed:
        return None
    if major := re.match(r"\d+", typed):
        return int(major[0])
    raise SandboxError(f'PG_VERSION is "{typed}"; it must be a major version such as {FETCHED_VERSION}')


def _installed_pg_configs() -> Iterator[Path]:
    for name in (os.environ.get("PG_CONFIG"), "pg_config"):
        if name and (found := shutil.which(name)):
            yield Path(found)
    # Debian and Ubuntu keep servers off the PATH.
    yield from sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_config"), reverse=True)


def _inspect(pg_config: Path) -> Binaries | None:
    """Asked as the server's user, who may be unable to reach what root can."""
    try:
        bindir, sharedir, banner = subprocess.check_output(
            [pg_config, "--bindir", "--sharedir", "--version"],
            text=True,
            stderr=subprocess.DEVNULL,
            cwd="/",
            **process_options(pg_config.parent),
        ).splitlines()
    except (OSError, subprocess.CalledProcessError):
        return None
    version = int(re.findall(r"\d+", banner)[0])
    is_complete = (
        Path(bindir, "postgres").exists() and Path(sharedir, "extension/plpython3u.control").exists()
    )
    return Binaries(Path(bindir), version) if is_complete and version >= OLDEST_VERSION else None


def _cache_dir() -> Path:
    if chosen := os.environ.get("PG_RELAY_CACHE_DIR"):
        return Path(chosen).resolve()
    if os.geteuid() == 0:
        return Path("/var/cache/pg_relay")  # The server's user cannot read root's home.
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pg_relay")


def _cached(version: int) -> Binaries:
    prefix = _cache_dir() / f"postgresql-{version}"
    complete = prefix / ".complete"
    if not complete.exists():
        umask = os.umask(0o022)
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with open(f"{prefix}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    _fetch(version, prefix)
                    complete.touch()
        finally:
            os.umask(umask)
    if found := _inspect(prefix / "bin/pg_config"):
        return found
    raise SandboxError(
        f"the PostgreSQL in {prefix} cannot be run. Delete that folder, "
        "or set PG_RELAY_CACHE_DIR to one that every user can read."
    )


def _fetch(version: int, prefix: Path) -> None:
    print(f"Fetching PostgreSQL {version} from conda-forge into {prefix} ...", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    # A process of its own keeps the downloader's native threads out of the caller.
    fetch = subprocess.run(
        [sys.executable, "-m", "pg_relay.sandbox.fetch", str(version), prefix],
        stderr=subprocess.PIPE,
        text=True,
    )
    if fetch.returncode:
        raise SandboxError(
            f"found no PostgreSQL {version} with plpython3u, and cannot fetch one: {fetch.stderr.strip()}\n"
            f"Install one (Debian, Ubuntu: postgresql-plpython3-{version}; "
            f"RHEL, Fedora: postgresql{version}-plpython3) and set PG_CONFIG to its pg_config."
        )
