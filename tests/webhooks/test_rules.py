"""The address guard, no_proxy, the blanker and Retry-After, as functions. Nothing here opens a connection."""

import json
from ipaddress import ip_network
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from pg_relay.processor.executors.webhook.addresses import NotPublic, guarded_socket, may_connect
from pg_relay.processor.executors.webhook.proxies import proxy_for
from pg_relay.processor.executors.webhook.secrets import Blanker
from pg_relay.processor.executors.webhook.sender import retry_after_seconds

PRIVATE = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.0.0.1 127.255.255.254 168.63.129.16 169.254.169.254 172.16.0.1
    172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:a00:1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1
    2001::1 2001:db8::1 2002:7f00:1:: 2002:a9fe:a9fe:: 3fff::1 fc00::1 fd00:ec2::254 fe80::1 fe80::1%eth0
    fec0::1 ff02::1 ff0e::1"""
PUBLIC = "93.184.216.34 172.32.0.1 100.128.0.1 2606:2800:220:1::1 ::ffff:93.184.216.34 64:ff9b::93.184.216.34"


def test_only_public_addresses_pass():
    assert [number for number in PRIVATE.split() if may_connect(number, [])] == []
    assert [number for number in PUBLIC.split() if not may_connect(number, [])] == []


def test_an_allowed_network_admits_itself_alone():
    allowed = [ip_network("10.1.0.0/16"), ip_network("fd12::/16")]
    numbers = ["10.1.2.3", "::ffff:10.1.2.3", "fd12::1", "10.2.0.1", "fd13::1", "127.0.0.1"]
    assert [may_connect(number, allowed) for number in numbers] == [True] * 3 + [False] * 3


@pytest.mark.parametrize("spelling", ["127.1", "2130706433", "0x7f000001", "0177.0.0.1", "localhost", ""])
def test_no_socket_is_made_for_what_is_not_plainly_a_number(spelling):
    with pytest.raises(NotPublic):
        guarded_socket([], (2, 1, 6, "", (spelling, 80)))


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("10.0.0.0/8", "10.1.2.3 10.0.0.1:8080", "11.0.0.1 ten.example"),
        ("localhost, 10.1.2.3/16 192.168.0.1", "LOCALHOST 10.1.9.9", "10.2.0.1"),
        ("fd00::/8,::1,[fe80::1]:81", "[fd12::1] [::1]:81 [fe80::1]:81", "[fe80::1]"),
        (
            "*.Corp.example,.lan,in.example:81",
            "corp.example a.corp.example. a.lan in.example:81",
            "in.example",
        ),
        ("corp.example,bücher.example", "a.corp.example bücher.example", "notcorp.example"),
        ("localhost,*", "any.example", ""),
        ("", "", "any.example"),
    ],
)
def test_no_proxy_takes_networks_addresses_and_domains(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("http_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    hosts = f"{direct} {proxied}".split()
    assert [host for host in hosts if proxy_for(URL(f"http://{host}/"))] == proxied.split()


def test_a_secret_is_blanked_however_it_comes_back():
    secret = "https://chat.example/hooks/T01/a+b=Xy9Qw3Er7"
    blank = Blanker([secret, "pin"]).blank
    for echo in [
        secret,
        secret.upper(),
        quote(secret, safe=""),
        json.dumps(secret)[1:-1].replace("/", "\\/"),
    ]:
        assert blank(f"İ <{echo}>") == "İ <[secret]>"
    assert blank("Cannot POST /hooks/T01/a+b=Xy9Qw3Er7.") == "Cannot POST [secret]."
    assert blank("pin, PIN") == "[secret], [secret]"
    assert blank(f"cut: {secret}", limit=7) == "cut: [secret]"
    assert blank("nothing to hide", limit=7) == "nothing"


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.text("ABab/+", min_size=1, max_size=20), st.lists(st.text("ABab/+ ", max_size=12), min_size=2))
def test_no_whole_secret_survives(secret, around):
    assert secret not in Blanker([secret]).blank(secret.join(around))


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": " 120 "}, 120),
        ({"Retry-After": "1.5"}, 1.5),
        ({"Retry-After": "9" * 5000}, 365 * 86400),
        ({"Retry-After": "Thu, 01 Jan 1970 00:10:00 GMT"}, 500),
        ({"Retry-After": "Thu Jan  1 00:10:00 1970"}, 500),
        ({"Retry-After": "Thu, 01 Jan 1970 00:00:01 GMT"}, 0),
        ({"Retry-After": "Sat, 01 Jan 2000 00:01:00 GMT", "Date": "Sat, 01 Jan 2000 00:00:00 GMT"}, 60),
        *[({"Retry-After": text}, None) for text in ("", "-5", "nan", "²", "soon", "1 Jan 99999999999 0:0")],
        ({}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after_seconds(headers, now=100) == seconds
