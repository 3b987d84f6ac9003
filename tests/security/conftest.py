import uuid

import pytest

from tests.jobs import Gate


@pytest.fixture
def login(db, connect):
    """Makes a role that is a member of `groups`, and connects as it. Its name is `.info.user`."""

    def login(prefix, *groups):
        name = f"{prefix}_{uuid.uuid4().hex[:8]}"
        db.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'password of {name}'")
        for group in groups:
            db.execute(f"GRANT {group} TO {name}")
        return connect(name, password=f"password of {name}", options="-c pgrelay.wake=on")

    return login


@pytest.fixture
def alice(login):
    return login("alice", "pgrelay_user")


@pytest.fixture
def bob(login):
    return login("bob", "pgrelay_user")


@pytest.fixture
def admin(login):
    return login("admin", "pgrelay_admin")


@pytest.fixture
def gate(db):
    return Gate(db)
