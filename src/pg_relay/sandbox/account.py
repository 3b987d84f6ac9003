"""Who runs PostgreSQL's programs, and in what environment."""

import os
import pwd
from pathlib import Path
from typing import Any


def process_options(bindir: Path) -> dict[str, Any]:
    """Arguments for subprocess.

    The environment is clean, or the server's embedded Python would adopt the caller's virtual environment.
    """
    options: dict[str, Any] = {"env": {"PATH": f"{bindir}:/usr/bin:/bin", "LC_ALL": "C"}}
    if account := _unprivileged_account():
        options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    return options


def hand_over(path: Path) -> None:
    """Make the server's user the owner of a file or folder."""
    if account := _unprivileged_account():
        os.chown(path, account.pw_uid, account.pw_gid)


def _unprivileged_account() -> pwd.struct_passwd | None:
    """PostgreSQL refuses to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None
