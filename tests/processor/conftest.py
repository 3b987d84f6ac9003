import uuid

import pytest

from tests.jobs import Gate


@pytest.fixture(autouse=True)
def app(db):
    """A table for actions to write to. Tests' writes wake Processors, although two-phase commit is on."""
    db.execute("""
        SET pgrelay.wake = on;
        GRANT CREATE ON SCHEMA public TO pgrelay;
        CREATE TABLE seen (
            what text, began timestamptz DEFAULT clock_timestamp(),
            ended timestamptz DEFAULT clock_timestamp());
        ALTER TABLE seen OWNER TO pgrelay;
        GRANT ALL ON seen TO PUBLIC;
        CREATE FUNCTION work(p_what text, p_seconds float8) RETURNS void LANGUAGE plpgsql AS $$
        DECLARE
            v_began timestamptz := clock_timestamp();
        BEGIN
            PERFORM pg_sleep(p_seconds);
            INSERT INTO seen VALUES (p_what, v_began, clock_timestamp());
        END $$;
        -- For each row, how many of its kind were running when it began, itself included.
        CREATE VIEW crowd AS
        SELECT a.what, (SELECT count(*) FROM seen AS b
                        WHERE b.what = a.what AND b.began <= a.began AND b.ended > a.began) AS running
        FROM seen AS a;
    """)


@pytest.fixture
def gate(db):
    return Gate(db)


@pytest.fixture
def role(db):
    name = f"app_{uuid.uuid4().hex[:8]}"
    db.execute(f"CREATE ROLE {name} LOGIN")
    return name
