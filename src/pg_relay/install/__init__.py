"""Build the SQL script that installs pg_relay, and apply it. Standard library only."""

from pg_relay.install.apply import install, uninstall
from pg_relay.install.errors import InstallError
from pg_relay.install.parts import DEFAULT_PARTS, PARTS, SOURCE_ROOT, parse_parts
from pg_relay.install.script import install_script, uninstall_script

__all__ = [
    "DEFAULT_PARTS",
    "PARTS",
    "SOURCE_ROOT",
    "InstallError",
    "install",
    "install_script",
    "parse_parts",
    "uninstall",
    "uninstall_script",
]
