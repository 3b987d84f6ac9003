"""The releases, taken from this repository's history and run as their users run them."""

import subprocess
import sys
from pathlib import Path

import pytest

COMMITS = {"0.1.0": "6b27781", "0.2.0": "aaa9d62"}
_REPOSITORY = Path(__file__).resolve().parents[2]


class Release:
    def __init__(self, folder, version="0.1.0"):
        commit = COMMITS[version]
        command = ["git", "-C", _REPOSITORY, "archive", commit]
        try:
            archive = subprocess.run(command, capture_output=True, check=True).stdout
        except (FileNotFoundError, subprocess.CalledProcessError):
            pytest.skip(f"needs git, and a clone whose history has release {version} (commit {commit})")
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        self.version, self.folder = version, folder
        self.is_first = version == "0.1.0"
        self.parts = "core,schedule,cron" if self.is_first else "core,schedule,workflow,cron"
        self.env = {"PYTHONPATH": f"{folder / 'src'}:{folder / 'plpy'}"}

    def pg_relay(self, *arguments):
        command = [sys.executable, "-m", "pg_relay", *arguments]
        result = subprocess.run(command, env=self.env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def install(self, dsn, parts=None):
        self.pg_relay("install", "--dsn", dsn, "--parts", parts or self.parts)
