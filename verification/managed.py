"""A server that stands for a managed one: no superuser over TCP, a password, TLS and nothing of ours."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
import trustme

from pg_relay.sandbox import Server
from pg_relay.sandbox.account import hand_over
from pg_relay.sandbox.binaries import Binaries

ROLE, PASSWORD = "jobs", "correct horse'battery"
ENVIRONMENT = {"PG_RELAY_SECRET_FAR": PASSWORD}
"""What a Processor needs for the DSNs of `dsn_of`."""


@contextmanager
def managed_server(
    binaries: Binaries | None = None, settings: dict[str, str] | None = None, *, needs_tls: bool = True
) -> Iterator[Server]:
    """Its own socket still trusts the superuser, for setting the scene."""
    server = Server(binaries, {"ssl": "on", "password_encryption": "scram-sha-256"} | (settings or {}))
    try:
        server.initdb()
        authority = trustme.CA()
        issued, key = authority.issue_cert("127.0.0.1"), server.data_dir / "server.key"
        issued.cert_chain_pems[0].write_to_path(server.data_dir / "server.crt")
        issued.private_key_pem.write_to_path(key)
        key.chmod(0o600)
        hand_over(key)
        authority.cert_pem.write_to_path(server.data_dir / "ca.crt")
        rule = f"{'hostssl' if needs_tls else 'host'} all {ROLE} 127.0.0.1/32 scram-sha-256"
        (server.data_dir / "pg_hba.conf").write_text(f"local all,replication postgres trust\n{rule}\n")
        server.start()
        with psycopg.connect(server.dsn()) as db:
            db.execute(f"CREATE ROLE {ROLE} LOGIN PASSWORD $${PASSWORD}$$")
        yield server
    finally:
        server.close()


def dsn_of(server: Server, database: str, port: int | None = None, sslmode: str = "verify-full") -> str:
    """For register_server(). `port` is that of a proxy."""
    return (
        f"host=127.0.0.1 port={port or server.port} dbname={database} user={ROLE} password=${{FAR}} "
        f"sslmode={sslmode} sslrootcert={server.data_dir / 'ca.crt'}"
    )
