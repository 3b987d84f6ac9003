"""Where a run's figures came from."""

import os
import platform
import re
import subprocess
import time
from pathlib import Path

import psutil

from verification.bench.stage import ROOT, Stage

_MEASURED = ("plpy", "sql", "src", "verification/bench")


def describe(stage: Stage, arguments: str, peer_versions: dict[str, str]) -> dict[str, str]:
    with stage.connect() as db:
        postgres = db.value("SHOW server_version").split()[0]
    peers = [f"{name} {version}" for name, version in peer_versions.items() if version]
    return {
        "command": f'make bench ARGS="{arguments}"' if arguments else "make bench",
        "commit": _commit(),
        "date": time.strftime("%Y-%m-%d"),
        "hardware": f"{os.cpu_count()} cores of {_cpu()}, {psutil.virtual_memory().total / 2**30:.0f} GiB",
        "software": ", ".join([f"PostgreSQL {postgres}", f"Python {platform.python_version()}", *peers]),
        "load": f"{os.getloadavg()[0]:.1f}",
    }


def _cpu() -> str:
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return models[0] if models else platform.machine()


def _commit() -> str:
    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout.strip()

    changed = " with uncommitted changes" if git("status", "--porcelain", "--", *_MEASURED) else ""
    return (git("rev-parse", "--short", "HEAD") or "unknown") + changed
