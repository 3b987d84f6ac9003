"""The `pg_relay` command."""

import importlib
import sys
from difflib import get_close_matches

import click

from pg_relay import __version__

# Command name -> "module:attribute" in this package. A module is imported only when its command is
# asked for, so a Processor never loads what the other commands draw with.
_COMMANDS = {
    "apply": "definitions:apply",
    "backfill": "control:backfill",
    "cluster": "cluster:cluster",
    "cron-stub": "cron_stub:cron_stub",
    "demo": "demo:demo",
    "doctor": "doctor:doctor",
    "events": "events:events",
    "export": "definitions:export",
    "import-cron": "import_cron:import_cron",
    "install": "install:install",
    "jobs": "jobs:jobs",
    "pause": "control:pause",
    "preview": "preview:preview",
    "resume": "control:resume",
    "retry": "control:retry",
    "run": "run:run",
    "runs": "runs:runs",
    "sandbox": "demo:sandbox",
    "show": "show:show",
    "sql": "install:sql",
    "status": "status:status",
    "stop": "control:stop",
    "timeline": "timeline:timeline",
    "trigger": "control:trigger",
    "uninstall": "install:uninstall",
    "web": "web:web",
    "webhook-key": "webhook_key:webhook_key",
    "work": "work:work",
}
# These need signals, resource limits or a PostgreSQL of their own.
_NOT_ON_WINDOWS = {"demo", "run", "sandbox", "web", "work"}


def _unavailable(name: str) -> click.Command:
    @click.command(name, help="Not available on Windows.", context_settings={"ignore_unknown_options": True})
    @click.argument("arguments", nargs=-1, metavar="")
    def refuse(arguments: tuple[str, ...]) -> None:
        raise click.ClickException(f"pg_relay {name} needs Linux or macOS. Run it in WSL or in a container.")

    return refuse


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        if sys.platform == "win32" and cmd_name in _NOT_ON_WINDOWS:
            return _unavailable(cmd_name)
        module, attribute = _COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            for meant in get_close_matches(args[0].lower(), _COMMANDS, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {meant!r}?")
        return super().resolve_command(ctx, args)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="pg_relay %(version)s")
def main() -> None:
    """A job scheduler and durable queue that lives in PostgreSQL."""
