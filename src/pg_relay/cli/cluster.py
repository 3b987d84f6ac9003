"""`pg_relay cluster init`, `join`, `status`, `upgrade` and `remove`."""

import sys

import click

from pg_relay.cli import options
from pg_relay.cli.terminal import Output, Span, database, plain_errors
from pg_relay.client.database import Row
from pg_relay.cluster import membership

_STATE_STYLES = {"live": "green", "fenced": "yellow", "joining": "yellow"}

_address_option = click.option(
    "--address",
    metavar="DSN",
    help="How the other servers reach this node, without a password.  [default: as --dsn does]",
)
_peers_option = click.option(
    "--peer",
    "peers",
    multiple=True,
    metavar="DSN",
    help="A node that this machine cannot reach at its address. May be repeated.",
)
_wait_option = click.option(
    "--wait",
    type=click.FloatRange(min=0),
    default=membership.PATIENCE_SECONDS,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for each step before giving up. The command can be run again.",
)


@click.group()
def cluster() -> None:
    """Share jobs and events among several writable servers."""


@cluster.command()
@click.argument("name")
@options.dsn
@_address_option
@click.option("--mode", type=click.Choice(["home", "leader"], case_sensitive=False), default="home")
def init(name: str, dsn: str | None, address: str | None, mode: str) -> None:
    """Make a database the first node, called NAME. It keeps its jobs. Needs a superuser."""
    with plain_errors():
        membership.init(name, dsn or "", address, mode)
    Output().line(
        f'Started a cluster in {mode} mode with node "{name}". Add nodes with pg_relay cluster join.'
    )


@cluster.command()
@click.argument("name")
@options.dsn
@click.option(
    "--peer",
    "peers",
    multiple=True,
    required=True,
    metavar="DSN",
    help="A node of the cluster. Repeat it for nodes that this machine cannot reach at their addresses.",
)
@_address_option
@_wait_option
def join(name: str, dsn: str | None, peers: tuple[str, ...], address: str | None, wait: float) -> None:
    """Add a database with no jobs or history as node NAME. Needs a superuser on every node."""
    with plain_errors():
        membership.join(name, dsn or "", peers, address, wait)
    Output().line(f'Node "{name}" has joined. Run a Processor for it, and for every other node.')


@cluster.command()
@options.dsn
@_peers_option
@_wait_option
def upgrade(dsn: str | None, peers: tuple[str, ...], wait: float) -> None:
    """Install this release on every node. Needs a superuser on every node."""
    output = Output()
    with plain_errors():
        membership.upgrade(dsn or "", peers, wait, report=output.line)
    output.line("Every node is upgraded. Start the Processors and workers of this release.")


@cluster.command()
@click.argument("names", nargs=-1, required=True)
@options.dsn
@_peers_option
@click.option("--force", is_flag=True, help="Cancel the jobs and events that are pinned to those nodes.")
@click.option("--no-contact", is_flag=True, help="Treat those nodes as lost, without trying to reach them.")
@_wait_option
def remove(
    names: tuple[str, ...],
    dsn: str | None,
    peers: tuple[str, ...],
    force: bool,
    no_contact: bool,
    wait: float,
) -> None:
    """Take nodes out for good; the node at --dsn gets their rows. Needs a superuser on every node."""
    with plain_errors():
        lost = membership.remove(names, dsn or "", peers, force, not no_contact, wait)
    output = Output()
    output.line(f"Removed {', '.join(names)}.")
    for name in [] if no_contact else lost:
        output.line(
            f'Node "{name}" could not be reached and does not know. If it comes back, keep its Processors '
            "stopped and run this command again, with --peer for it."
        )


@cluster.command()
@options.dsn_and_json("cluster_status")
def status(dsn: str | None, as_json: bool) -> None:
    """Show the nodes as one of them sees them. Exits with 1 if there is a problem."""
    with database(dsn) as db:
        settings = db.rows("SELECT mode, silence, adopt_alone FROM pgrelay.cluster")
        nodes = db.rows(
            "SELECT *, extract(epoch FROM replication_lag) AS lag_seconds FROM pgrelay.list_nodes()"
        )
        findings = db.rows("SELECT level, message, fix FROM pgrelay._cluster_findings()")
    output = Output()
    mode = settings[0] if settings else {"mode": "single"}
    if as_json:
        output.json(mode | {"nodes": nodes, "findings": findings})
    elif not nodes:
        output.line("Mode single: this database is not a node of a cluster.")
    else:
        output.line(f"Mode {mode['mode']}.")
        output.table(["NODE", "STATE", "JOBS", "ROUND TRIP", "ADOPTED BY"], [_cells(node) for node in nodes])
        for finding in findings:
            output.paragraph(f"{finding['level']}: ", f"{finding['message']}. {finding['fix']}")
    sys.exit(1 if any(finding["level"] == "problem" for finding in findings) else 0)


def _cells(node: Row) -> list[Span]:
    roles = [word for word, column in (("this node", "is_self"), ("leader", "is_leader")) if node[column]]
    return [
        node["name"] + (f" ({', '.join(roles)})" if roles else ""),
        (node["state"], _STATE_STYLES.get(node["state"], "bold red")),
        str(node["jobs"]),
        "-" if node["lag_seconds"] is None else f"{node['lag_seconds']:.1f} s",
        node["adopted_by"] or "-",
    ]
