import uuid

import pytest

from tests.monitoring.support import forget_outages


@pytest.fixture
def login(db, connect):
    """Connects as a new role that is a member of the one given."""

    def login(group):
        name = f"role_{uuid.uuid4().hex[:8]}"
        db.execute(f"CREATE ROLE {name} LOGIN IN ROLE {group}")
        return connect(name)

    return login


@pytest.fixture
def present(db, connect):
    """A connection that is registered as a Processor, and launches nothing."""
    connection = connect(user="pgrelay")
    connection.execute("SELECT pgrelay._register_processor(gen_random_uuid(), 'app1', 4242, '0')")
    connection.execute("SELECT pgrelay._announce('{adhoc,sql,health,notify}')")
    forget_outages(db)
    return connection
