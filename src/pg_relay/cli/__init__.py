"""The `pg_relay` command."""

import importlib

import click

from pg_relay import __version__

# Command name -> "module:attribute" in this package. A module is imported only when its command is
# asked for, so a Processor never loads what the other commands draw with.
_COMMANDS = {
    "cluster": "cluster:cluster",
    "demo": "demo:demo",
    "doctor": "doctor:doctor",
    "import-cron": "import_cron:import_cron",
    "install": "install:install",
    "jobs": "jobs:jobs",
    "preview": "preview:preview",
    "run": "run:run",
    "runs": "runs:runs",
    "sandbox": "demo:sandbox",
    "sql": "install:sql",
    "status": "status:status",
    "timeline": "timeline:timeline",
    "uninstall": "install:uninstall",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, attribute = _COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="pg_relay %(version)s")
def main() -> None:
    """A job scheduler and durable queue that lives in PostgreSQL."""
