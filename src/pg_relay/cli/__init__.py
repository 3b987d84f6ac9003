"""The `pg_relay` command."""

import importlib
import sys
from difflib import get_close_matches

import click

from pg_relay import __version__

# Each command's "module:attribute" in this package, and its line in --help. A module is imported only
# when its command is run, so no command loads another's libraries, and --help loads none.
_COMMANDS = {
    "apply": ("definitions:apply", "Run files of SQL in one transaction."),
    "backfill": ("control:backfill", "Run a job for its past occurrences."),
    "cluster": ("cluster:cluster", "Share jobs and events among several writable servers."),
    "cron-stub": ("cron_stub:cron_stub", "Add an empty extension named pg_cron."),
    "demo": ("demo:demo", "Watch jobs run on a throwaway PostgreSQL."),
    "doctor": ("doctor:doctor", "Look for what keeps jobs from running."),
    "events": ("events:events", "List the events in the queue."),
    "export": ("definitions:export", "Print the channels, jobs, workflows and alerts as SQL."),
    "import-cron": ("import_cron:import_cron", "Move pg_cron's jobs to pg_relay."),
    "install": ("install:install", "Install pg_relay in a database, or upgrade it."),
    "jobs": ("jobs:jobs", "List the jobs, with their next and last runs."),
    "pause": ("control:pause", "Keep a job from launching."),
    "preview": ("preview:preview", "Say what a spec means and when it fires next."),
    "resume": ("control:resume", "Let a paused job launch again."),
    "retry": ("control:retry", "Queue a failed run or event again, by its id."),
    "run": ("run:run", "Run a Processor, which launches jobs and events when due."),
    "runs": ("runs:runs", "Show the latest runs of all jobs or of one."),
    "sandbox": ("demo:sandbox", "Keep a throwaway PostgreSQL and Processor running."),
    "show": ("show:show", "Show a job: its options and its runs."),
    "signal": ("control:signal", "Send a signal, such as an approval, to a workflow's run."),
    "sql": ("install:sql", "Print the install script, for review or a migration tool."),
    "status": ("status:status", "Show whether all is well; exit with 1 if it is not."),
    "stop": ("control:stop", "End a job's run in progress."),
    "timeline": ("timeline:timeline", "Draw which jobs launch when, so that pile-ups show."),
    "trigger": ("control:trigger", "Run a job now, and leave its schedule alone."),
    "uninstall": ("install:uninstall", "Remove pg_relay, or some of its parts, from a database."),
    "web": ("web:web", "Serve the dashboard, with the rights of the DSN's role."),
    "webhook-key": ("webhook_key:webhook_key", "Print the signing key of one receiver of webhooks."),
    "work": ("work:work", "Run the tasks and handlers of a pg_relay.App."),
}
# These need signals, resource limits or a PostgreSQL of their own.
_UNAVAILABLE = {"demo", "run", "sandbox", "web", "work"} if sys.platform == "win32" else set()


def _summary(name: str) -> str:
    return "Not available on Windows." if name in _UNAVAILABLE else _COMMANDS[name][1]


def _unavailable(name: str) -> click.Command:
    @click.command(name, help=_summary(name), context_settings={"ignore_unknown_options": True})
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
        if cmd_name in _UNAVAILABLE:
            return _unavailable(cmd_name)
        module, attribute = _COMMANDS[cmd_name][0].split(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(name)) for name in self.list_commands(ctx)])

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
