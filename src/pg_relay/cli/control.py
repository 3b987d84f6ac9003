"""The commands that act on a job, a run or a channel."""

import time
from itertools import count

import click

from pg_relay.cli import options
from pg_relay.cli.arguments import ID, channel_names, job_names
from pg_relay.cli.runs import Listing
from pg_relay.cli.terminal import Output, database, inert, status_word
from pg_relay.client import actions, coverage, holds, jobs, values, workflows
from pg_relay.client.database import Database
from pg_relay.client.moments import moment
from pg_relay.client.waiting import ManualRun
from pg_relay.failure import Failure

_POLL_SECONDS = 0.1
_POLLS_BEFORE_ASKING_WHY = 15
_IN_THE_WAY = ("no_processor", "cannot_launch", "paused", "unserved", "backlog", "slow")

_job = click.argument("name", shell_complete=job_names)
_job_or_channel = click.argument("name", required=False, shell_complete=job_names)
_channel = click.option("--channel", metavar="NAME", shell_complete=channel_names, help="A channel instead.")


@click.command()
@_job
@options.dsn
@options.option(
    "--wait", command="trigger", is_flag=True, help="Show the result, and exit with 1 unless it is ok."
)
@click.option(
    "--input",
    "typed",
    multiple=True,
    metavar="KEY=VALUE",
    help="A key of a workflow's input, or all as JSON.",
)
@click.option("--no-input", is_flag=True, help="Start a workflow that reads an input with none.")
def trigger(name: str, dsn: str | None, wait: bool, typed: tuple[str, ...], no_input: bool) -> None:
    """Run a job now, and leave its schedule alone."""
    if typed and no_input:
        raise click.UsageError("Give --input or --no-input, not both.")
    output = Output()
    with database(dsn) as db:
        given = values.as_json(typed)
        if given is None and not no_input:
            _refuse_if_input_is_wanted(db, name)
        if not wait:
            output.line(actions.start_workflow(db, name, given) if given else actions.trigger(db, name))
            return
        run = ManualRun.start_workflow(db, name, given) if given else ManualRun.start(db, name)
        for notice in run.notices:
            click.echo(inert(notice), err=True)
        status = _followed(output, db, run)
    raise SystemExit(0 if status == "ok" else 1)


def _refuse_if_input_is_wanted(db: Database, name: str) -> None:
    if (keys := workflows.wanted_input(db, name)) is not None:
        flags = " ".join(f"--input {key}=..." for key in keys) or "--input KEY=VALUE, or --no-input"
        raise Failure(f'workflow "{name}" reads an input', f"Add {flags}.")


@click.command()
@click.argument("run_id", metavar="RUN", type=ID)
@click.argument("name", metavar="SIGNAL")
@options.dsn
@click.option(
    "--value", "typed", multiple=True, metavar="KEY=VALUE", help="A key of its value, or all as JSON."
)
def signal(run_id: int, name: str, dsn: str | None, typed: tuple[str, ...]) -> None:
    """Send a signal, such as an approval, to a workflow's run."""
    with database(dsn) as db:
        Output().line(actions.signal(db, run_id, name, values.as_json(typed)))


def _followed(output: Output, db: Database, run: ManualRun) -> str:
    listing = Listing(output, db, with_notices=True)
    listing.leave_room([run.name])
    shown = 0
    for poll in count(1):
        progress = run.progress(db)
        if progress.attempts[shown:]:
            listing.show(progress.attempts[shown:])
            shown = len(progress.attempts)
        if progress.status:
            break
        if poll == _POLLS_BEFORE_ASKING_WHY:
            for problem in jobs.problems(db, run.name, run.channel):
                if problem["kind"] in _IN_THE_WAY:
                    click.echo(inert(f"Waiting. {problem['message']}"), err=True)
            for held in holds.held_runs(db, run.name):
                if held["cause"] != "schedule":
                    click.echo(inert(holds.in_words(held)), err=True)
        time.sleep(_POLL_SECONDS)
    if not progress.attempts or progress.attempts[-1]["status"] != progress.status:
        output.line(f"{run.name}: ", status_word(progress.status))
    return str(progress.status)


@click.command()
@_job_or_channel
@options.dsn
@_channel
def pause(name: str | None, dsn: str | None, channel: str | None) -> None:
    """Keep a job from launching. A run in progress finishes."""
    target = _either(name, channel)
    with database(dsn) as db:
        Output().line((actions.pause if channel is None else actions.pause_channel)(db, target))


@click.command()
@_job_or_channel
@options.dsn
@_channel
def resume(name: str | None, dsn: str | None, channel: str | None) -> None:
    """Let a paused job launch again."""
    target = _either(name, channel)
    with database(dsn) as db:
        Output().line((actions.resume if channel is None else actions.resume_channel)(db, target))


def _either(name: str | None, channel: str | None) -> str:
    given = [each for each in (name, channel) if each is not None]
    if len(given) != 1:
        raise click.UsageError("Name one job, or one channel with --channel.")
    return given[0]


@click.command()
@_job
@options.dsn
def stop(name: str, dsn: str | None) -> None:
    """End a job's run in progress. Its schedule goes on."""
    with database(dsn) as db:
        Output().line(actions.stop(db, name))


@click.command()
@click.argument("run_id", metavar="[ID]", type=ID, required=False)
@options.dsn
@click.option(
    "--channel", metavar="NAME", shell_complete=channel_names, help="Every failed event of a channel."
)
@click.option("--since", metavar="WHEN", help="With --channel, only those that failed since then, as in 12h.")
def retry(run_id: int | None, dsn: str | None, channel: str | None, since: str | None) -> None:
    """Queue a failed run or event again, by its id."""
    if (run_id is None) == (channel is None) or (since is not None and channel is None):
        raise click.UsageError("Give the id of one run or event, or --channel with an optional --since.")
    with database(dsn) as db:
        if channel is not None:
            Output().line(actions.retry_events(db, channel, moment(db, since)))
        elif run_id is not None:
            Output().line(actions.retry(db, run_id))


@click.command()
@_job
@options.dsn
@click.option("--from", "start", metavar="WHEN", help="Where the time starts, as in 2027-03-01 or 7d.")
@click.option("--to", "end", metavar="WHEN", help="Where it ends.  [default: the latest occurrence]")
@click.option("--again", is_flag=True, help="Also run time that is covered.")
@click.option("--dry-run", is_flag=True, help="Say what would run, and queue nothing.")
@click.option("--cancel", is_flag=True, help="End the job's backfill instead.")
def backfill(
    name: str, dsn: str | None, start: str | None, end: str | None, again: bool, dry_run: bool, cancel: bool
) -> None:
    """Run a job for past time that it has not covered, oldest first. Dates are in the job's zone."""
    if cancel == (start is not None) or (cancel and (end is not None or again or dry_run)):
        raise click.UsageError("Give --from with an optional --to, or --cancel alone.")
    with database(dsn) as db:
        if cancel:
            Output().line(actions.cancel_backfill(db, name))
        else:
            coverage.use_zone_of(db, name)
            edges = moment(db, start), moment(db, end)
            Output().line(actions.backfill(db, name, *edges, again=again, dry_run=dry_run))
