"""Starting and upgrading a cluster, and adding and removing nodes. Each can be run again after a failure."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from itertools import permutations
from pathlib import Path

from pg_relay.cluster import links
from pg_relay.cluster.node import Member, Node, Unreachable
from pg_relay.dsn import parameters_of
from pg_relay.failure import Failure
from pg_relay.install import SOURCE_ROOT

PATIENCE_SECONDS = 600.0
# These have tables that are replicated, so every node needs those that any has.
_SHARED_PARTS = ("core", "workflow")


def init(name: str, dsn: str, address: str | None = None, mode: str = "home") -> None:
    with closing(Node(dsn, PATIENCE_SECONDS)) as node:
        node.rows("SELECT pgrelay.init_cluster(%s, %s, %s)", name, _checked(address or node.address), mode)


def join(
    name: str,
    dsn: str,
    peers: Sequence[str],
    address: str | None = None,
    patience_seconds: float = PATIENCE_SECONDS,
) -> None:
    """Adds the database at `dsn`. Nodes that `peers` does not list are reached at their addresses."""
    name = name.strip().lower()
    with ExitStack() as stack:
        new = stack.enter_context(closing(Node(dsn, patience_seconds)))
        address = _checked(address or new.address)
        cluster = _Cluster(stack, peers, patience_seconds)
        others = [cluster.reach(member) for member in cluster.members if member.name != name]
        _check_joiner(new, name, cluster, others)
        _share_everything(others)

        # Always the oldest node, so that two joins at once cannot be given one id.
        new_id = others[0].value("SELECT pgrelay._add_node(%s, %s)", name, address)
        if new.identity is None:
            new.rows("SELECT pgrelay._enrol(%s::smallint, %s::uuid)", new_id, cluster.id)
        addresses = {member.id: member.address for member in others[0].members()}
        for other in others:
            links.subscribe(other, new, address)
            links.subscribe(new, other, addresses[other.id])
            links.await_first_copy(other)
            links.await_first_copy(new)
        new.rows("UPDATE pgrelay._identity SET joined = true WHERE NOT joined")
        links.await_replication(others[0], [*others[1:], new])


def upgrade(
    dsn: str,
    peers: Sequence[str] = (),
    patience_seconds: float = PATIENCE_SECONDS,
    *,
    root: Path = SOURCE_ROOT,
    report: Callable[[str], object] = lambda _: None,
) -> None:
    """Installs this release on every node, once all have been reached, and replicates its new tables."""
    with ExitStack() as stack:
        cluster = _Cluster(stack, [dsn, *peers], patience_seconds)
        nodes = [cluster.reach(member) for member in cluster.members]
        parts = [part for part in _SHARED_PARTS if any(part in node.parts() for node in nodes)]
        for node in nodes:
            report(node.install(parts, root))
        _share_everything(nodes)
        _settle(nodes)


def remove(
    names: Sequence[str],
    dsn: str,
    peers: Sequence[str] = (),
    force: bool = False,
    contact: bool = True,
    patience_seconds: float = PATIENCE_SECONDS,
) -> list[str]:
    """Gives the nodes' rows to the node at `dsn`. Returns the names of those that could not be reached."""
    with ExitStack() as stack:
        cluster = _Cluster(stack, [dsn, *peers], patience_seconds)
        heir = cluster.first
        leaving = [cluster.named(name) for name in names]
        leaving_ids = [member.id for member in leaving]
        if heir.id in leaving_ids:
            raise Failure(
                "--dsn names a node that is to be removed", "Give the node that takes over its rows."
            )
        staying = [cluster.reach(member) for member in cluster.members if member.id not in leaving_ids]
        reached, lost = [], []
        for member in leaving:
            if contact and (node := cluster.reach_if_up(member)):
                reached.append(node)
            else:
                heir.rows("SELECT pgrelay._require_silent(%s::smallint)", member.id)
                lost.append(member.name)

        heir.rows("SELECT pgrelay._mark_removed(%s::smallint[], %s)", leaving_ids, force)
        for node in reached:
            _drain(node, leaving_ids, staying)
        _settle(staying)
        # Receivers let go before their slots are dropped, or they would keep reconnecting to them.
        for node in reached:
            for member in cluster.members:
                links.unsubscribe(node, member.id)
        for node in staying:
            _cut_links(node, leaving_ids)

        # A node first takes what was meant for it. The rest reached only some, and spreads from there.
        for node in staying:
            node.rows("SELECT pgrelay._inherit(false)")
        _settle(staying)
        for node in sorted(staying, key=lambda each: each is not heir):
            node.rows("SELECT pgrelay._inherit(true)")
            links.await_replication(node, staying)
        for node in staying:
            node.rows("SELECT pgrelay._forget_removed()")
        for node in reached:
            _cut_links(node, [member.id for member in node.members()])
        return lost


class _Cluster:
    """The nodes as the first of the given ones lists them."""

    def __init__(self, stack: ExitStack, dsns: Sequence[str], patience_seconds: float) -> None:
        self._stack, self._patience_seconds = stack, patience_seconds
        self.first = self._open(dsns[0])
        self.first.rows("SELECT pgrelay._require_cluster()")
        self.id: str = self.first.value("SELECT cluster_id::text FROM pgrelay._identity")
        self._everyone = self.first.members()
        self.members = [member for member in self._everyone if not member.removed]
        self._nodes = {self.first.id: self.first}
        for dsn in dsns[1:]:
            self._admit(self._open(dsn))

    def named(self, name: str) -> Member:
        """Also a node that is already removed, so that a removal can be finished."""
        for member in reversed(self._everyone):
            if member.name == name.strip().lower():
                return member
        known = ", ".join(member.name for member in self.members)
        raise Failure(f'there is no node "{name}"', f"The nodes are: {known}.")

    def reach(self, member: Member) -> Node:
        if member.id not in self._nodes:
            hint = "Give a connection string for it with --peer."
            try:
                node = self._open(member.address)
            except Failure as failure:
                raise Unreachable(f'node "{member.name}": {failure.message}', hint) from None
            if self._is_ours(node):
                self._admit(node)
            if member.id not in self._nodes:
                raise Unreachable(f'the address of node "{member.name}" leads to another database', hint)
        return self._nodes[member.id]

    def reach_if_up(self, member: Member) -> Node | None:
        try:
            return self.reach(member)
        except Unreachable:
            return None

    def _is_ours(self, node: Node) -> bool:
        identity = node.identity
        return identity is not None and identity.cluster_id == self.id

    def _open(self, dsn: str) -> Node:
        return self._stack.enter_context(closing(Node(dsn, self._patience_seconds)))

    def _admit(self, node: Node) -> None:
        if not self._is_ours(node):
            raise Failure(f"{node.label} is not a node of the same cluster as {self.first.label}")
        for suspect, other in ((self.first, node), (node, self.first)):
            if links.is_impostor(suspect, other):
                raise Failure(
                    f"{suspect.label} is a restored copy of a node that is still in its cluster",
                    "To make the copy stand alone, remove the other nodes from it with --no-contact.",
                )
        self._nodes.setdefault(node.id, node)


def _checked(address: str) -> str:
    if "password" in parameters_of(address):
        raise Failure(
            "an address is stored on every node, so it must not have a password in it",
            "Put the password in the --dsn or --peer of that node, or in each server's own .pgpass file.",
        )
    return address


def _check_joiner(new: Node, name: str, cluster: _Cluster, others: Sequence[Node]) -> None:
    identity = new.identity
    registered = next((member for member in cluster.members if member.name == name), None)
    if identity is None:
        if registered and cluster.first.value(
            "SELECT %s IN (SELECT node_id FROM pgrelay._shared_setting)", registered.id
        ):
            raise Failure(f'there is already a node "{name}"', "Choose another name, or remove that node.")
        new.rows("SELECT pgrelay._check_can_join()")
    elif (
        not others or not registered or (identity.node_id, identity.cluster_id) != (registered.id, cluster.id)
    ):
        raise Failure(
            f"{new.label} is already a node, or once was",
            "To use it afresh, remove it from its cluster, then uninstall with --force and install again.",
        )
    for node in (new, *others):
        node.rows("SELECT pgrelay._check_server(%s)", len(others) + 1)
    _check_same_release([new, *others])


def _check_same_release(nodes: Sequence[Node]) -> None:
    first, *others = nodes
    for node in others:
        if node.migrations() != first.migrations():
            raise Failure(
                f"{node.label} and {first.label} have different versions of pg_relay",
                "Run pg_relay cluster upgrade, and install that release and the same parts on the new node.",
            )


def _share_everything(nodes: Sequence[Node]) -> None:
    """Only for nodes of one release: a table or column that a receiver lacks would stop it."""
    for node in nodes:
        node.rows("SELECT pgrelay._share_everything()")
    for receiver, sender in permutations(nodes, 2):
        links.add_new_tables(receiver, sender)
        links.await_first_copy(receiver)
    for node in nodes:
        node.rows("UPDATE pgrelay._identity SET common_migrations = pgrelay._shared_migrations()")


def _drain(node: Node, leaving_ids: Collection[int], staying: Sequence[Node]) -> None:
    """Stops a leaving node from launching, and waits until the others have the results of its last runs."""
    node.rows("SELECT pgrelay._stand_down(%s::smallint[])", leaving_ids)
    node.wait_until(
        "its runs to finish",
        """SELECT NOT EXISTS (SELECT FROM pgrelay.lease AS l
                              WHERE l.node_id = pgrelay._this_node() AND l.outcome IS NULL
                                AND pgrelay._lease_is_live(l))""",
    )
    links.await_replication(node, [each for each in staying if links.is_subscribed(each, node)])


def _settle(nodes: Sequence[Node]) -> None:
    for node in nodes:
        links.await_replication(node, nodes)


def _cut_links(node: Node, other_ids: Collection[int]) -> None:
    for other_id in other_ids:
        links.unsubscribe(node, other_id)
        links.drop_slot(node, other_id)
