import uuid
from decimal import Decimal

import pytest
from fastapi.testclient import TestClient
from service import api, tasks


@pytest.fixture
def queue():
    with tasks.testing() as queue:
        yield queue


@pytest.fixture
def client(queue):
    with TestClient(api) as client:
        yield client


def test_deposits_are_credited(client, queue):
    name = uuid.uuid4().hex
    for amount in "1.50", "2":
        client.post(f"/accounts/{name}/deposits", json={"amount": amount})
    assert queue.sent[0].arguments == {"name": name, "amount": Decimal("1.50")}
    assert client.get(f"/accounts/{name}").json() == "0"
    queue.drain()
    assert client.get(f"/accounts/{name}").json() == "3.50"


def test_a_refused_deposit_queues_nothing(client, queue):
    assert client.post("/accounts/ann/deposits", json={"amount": "-1"}).status_code == 422
    assert queue.sent == []
