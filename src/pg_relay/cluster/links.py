"""One direction of replication: a slot on the sender and a subscription on the receiver.

Every step can be repeated, so a command that was cut short can be run again.
"""

from collections.abc import Iterable

from psycopg.conninfo import make_conninfo
from psycopg.sql import SQL, Identifier, Literal

from pg_relay.cluster.node import Node
from pg_relay.dsn import parameters_of

# Without these, each end of a cut cable waits a minute before it gives up and a new connection can be made.
_CONNECTION_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
    "options": "-c tcp_keepalives_idle=5 -c tcp_keepalives_interval=2 -c tcp_user_timeout=15000",
}

_SUBSCRIPTIONS = """
    SELECT s.oid, s.subname FROM pg_subscription AS s JOIN pg_database AS d ON d.oid = s.subdbid
    WHERE d.datname = current_database()"""
_SLOT = "pgrelay._slot_name(pgrelay._this_node(), %s::smallint)"
_SLOT_FOR = f"pg_replication_slots WHERE database = current_database() AND slot_name = {_SLOT}"


def subscribe(receiver: Node, sender: Node, address: str) -> None:
    """Each publication holds only what its node wrote, so the first copies from all nodes do not overlap."""
    parameters = _CONNECTION_DEFAULTS | parameters_of(address)
    if sender.password and parameters.get("user") == sender.user:
        parameters["password"] = sender.password
    conninfo = Literal(make_conninfo(**parameters))
    name, exists = _subscription(receiver, sender.id)
    if exists:
        receiver.rows(SQL("ALTER SUBSCRIPTION {} CONNECTION {}").format(name, conninfo))
        return

    # Made apart, because CREATE SUBSCRIPTION would wait for itself if both databases are on one server.
    slot = sender.value(f"SELECT {_SLOT}", receiver.id)
    drop_slot(sender, receiver.id)
    sender.rows("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", slot)
    try:
        receiver.rows(
            SQL(
                "CREATE SUBSCRIPTION {} CONNECTION {} PUBLICATION pg_relay, pg_relay_history"
                " WITH (origin = none, create_slot = false, slot_name = {}, streaming = off)"
            ).format(name, conninfo, Literal(slot))
        )
    except BaseException:
        if not _subscription(receiver, sender.id)[1]:
            drop_slot(sender, receiver.id)
        raise


def add_new_tables(receiver: Node, sender: Node) -> None:
    """A subscription ignores a table that was published after it was made, until it is refreshed."""
    name, exists = _subscription(receiver, sender.id)
    if exists:
        receiver.rows(SQL("ALTER SUBSCRIPTION {} REFRESH PUBLICATION").format(name))


def await_first_copy(receiver: Node) -> None:
    receiver.wait_until(
        "the first copy of the tables",
        f"""SELECT NOT EXISTS (
                SELECT FROM ({_SUBSCRIPTIONS}) AS s JOIN pg_subscription_rel AS r ON r.srsubid = s.oid
                WHERE starts_with(s.subname, 'pg_relay_from_') AND r.srsubstate <> 'r')""",
    )


def await_replication(sender: Node, receivers: Iterable[Node]) -> None:
    """Returns once the receivers have applied all that the sender has committed."""
    # The position of a commit of our own, which is later than any that is waiting to be flushed.
    sender.rows("SELECT pg_current_xact_id(), set_config('synchronous_commit', 'local', true)")
    position = sender.value("SELECT pg_current_wal_flush_lsn()::text")
    for receiver in receivers:
        sender.wait_until(
            f"{receiver.label} to catch up",
            f"SELECT NOT EXISTS (SELECT FROM {_SLOT_FOR} AND confirmed_flush_lsn < %s::pg_lsn)",
            receiver.id,
            position,
        )


def is_subscribed(receiver: Node, sender: Node) -> bool:
    return _subscription(receiver, sender.id)[1]


def is_impostor(node: Node, other: Node) -> bool:
    """Whether `other` is sending to some other database that has this one's identity."""
    name = node.value("SELECT pgrelay._subscription_name(%s::smallint)", other.id)
    disabled = node.rows(f"{_SUBSCRIPTIONS} AND s.subname = %s AND NOT s.subenabled", name)
    return bool(disabled and other.value(f"SELECT active FROM {_SLOT_FOR}", node.id))


def unsubscribe(receiver: Node, sender_id: int) -> None:
    """Does not contact the sender, which may be gone."""
    name, exists = _subscription(receiver, sender_id)
    if exists:
        for step in ("ALTER SUBSCRIPTION {} DISABLE", "ALTER SUBSCRIPTION {} SET (slot_name = NONE)"):
            receiver.rows(SQL(step).format(name))
        receiver.rows(SQL("DROP SUBSCRIPTION {}").format(name))


def drop_slot(sender: Node, receiver_id: int) -> None:
    sender.wait_until(
        "a replication slot to come free", "SELECT pgrelay._try_drop_slot(%s::smallint)", receiver_id
    )


def _subscription(receiver: Node, sender_id: int) -> tuple[Identifier, bool]:
    name = receiver.value("SELECT pgrelay._subscription_name(%s::smallint)", sender_id)
    return Identifier(name), bool(receiver.rows(f"{_SUBSCRIPTIONS} AND s.subname = %s", name))
