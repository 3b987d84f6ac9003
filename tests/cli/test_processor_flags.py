"""--http, --log-format, and the variables."""

import json
import select
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import click
import pytest
from prometheus_client.parser import text_string_to_metric_families
from psycopg.conninfo import make_conninfo

from pg_relay.cli import main
from pg_relay.processor.observe.http import MAX_CLIENTS
from tests.jobs import Gate, due_job
from tests.support import open_connection, wait_for

JSON_AND_HTTP = {"PG_RELAY_LOG_FORMAT": "JSON", "PG_RELAY_HTTP": "127.0.0.1:0"}


def records(process):
    return [json.loads(line) for line in process.log_text().split("\n")[:-1]]


def port_of(process):
    return wait_for(lambda: records(process))[0]["port"]


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as client:
        client.request("GET", path)
        response = client.getresponse()
        return response.status, response.read().decode()


def is_answered(client):
    return bool(select.select([client], [], [], 0)[0])


def metrics(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_metrics_and_logs_tell_of_runs_without_users_text_getting_loose(db, schedule, processor):
    name = 'x"} 1\nforged_metric 1\x1b[2J'
    schedule(name, sql="SELECT 'secret'::integer")
    schedule("fine")
    process = processor("--workers", 3, env=JSON_AND_HTTP)
    port = port_of(process)
    series = set(metrics(port))

    db.execute("SELECT pgrelay.run_job_now(name) FROM pgrelay.list_scheduled_jobs()")
    expected = {
        ("pg_relay_runs_total", "ok"): 1,
        ("pg_relay_runs_total", "error"): 1,
        ("pg_relay_workers", "inline"): 3,
        ("pg_relay_busy_workers", "inline"): 0,
        ("pg_relay_polling",): 1,
        ("pg_relay_processors",): 1,
        ("pg_relay_failing_jobs",): 1,
        ("pg_relay_healthy",): 0,
    }
    wait_for(lambda: expected.items() <= metrics(port).items(), interval=0.1)
    assert set(metrics(port)) == series
    assert get(port, "/healthz?from=probe") == (200, "ok\n")
    assert get(port, "/")[0] == 404

    assert process.stop() == 0
    (failure,) = [record for record in records(process) if record["message"] == "run ended"]
    assert {"level": "warning", "job": name, "sqlstate": "22P02"}.items() <= failure.items()
    assert "secret" not in process.log_text()


def test_metrics_and_logs_tell_a_timeout_and_a_stop_from_a_lost_worker(db, processor):
    gate = Gate(db)
    due_job(db, "stopped", payload=Gate.WAIT)
    process = processor(env=JSON_AND_HTTP)
    db.execute("SELECT pg_terminate_backend(%s)", [lost := gate.reached()[0]])
    wait_for(lambda: set(gate.waiting()) - {lost})
    db.execute("SELECT pgrelay.stop_job('stopped')")
    due_job(db, "late", payload=Gate.WAIT, timeout="1 s")

    expected = {("pg_relay_runs_total", status): 1 for status in ("interrupted", "cancelled", "error")}
    wait_for(lambda: expected.items() <= metrics(port_of(process)).items(), interval=0.1)
    assert process.stop() == 0
    logged = [(each["job"], each["status"]) for each in records(process) if each["message"] == "run ended"]
    assert sorted(logged) == db.execute("SELECT job_name, status FROM pgrelay.log ORDER BY 1, 2").fetchall()


def test_metrics_ask_the_server_in_use_and_not_a_silent_one_listed_before_it(db, dsn, processor):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = {"host": f"127.0.0.1,{db.info.host}", "port": f"{silent.getsockname()[1]},{db.info.port}"}
        process = processor(dsn=make_conninfo(dsn, **hosts, connect_timeout=2), env=JSON_AND_HTTP)
        port = port_of(process)
        wait_for(lambda: get(port, "/healthz")[0] == 200)
        silent.accept()[0].close()  # The Processor's own try.
        assert metrics(port)["pg_relay_database_up",] == 1
        assert not is_answered(silent)


def test_healthz_fails_while_the_database_is_away(server, db, processor):
    process = processor(env=JSON_AND_HTTP)
    port = port_of(process)
    wait_for(lambda: get(port, "/healthz")[0] == 200)
    with open_connection(server.dsn()) as admin:
        admin.execute(f"ALTER DATABASE {db.info.dbname} ALLOW_CONNECTIONS false")
        db.execute("SELECT pg_terminate_backend(backend_pid) FROM pgrelay.processor")
        wait_for(lambda: get(port, "/healthz")[0] == 503)
        away = metrics(port)
        admin.execute(f"ALTER DATABASE {db.info.dbname} ALLOW_CONNECTIONS true")
    assert (away[("pg_relay_database_up",)], ("pg_relay_healthy",) in away) == (0, False)
    wait_for(lambda: get(port, "/healthz")[0] == 200)


def test_stalled_clients_and_a_blocked_scrape_hold_up_neither_jobs_nor_shutdown(db, schedule, processor):
    (health,) = db.execute("SELECT pg_get_functiondef('pgrelay._health'::regproc)").fetchone()
    db.execute(health.replace("BEGIN", "BEGIN PERFORM pg_sleep(600);", 1))
    scraping = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    runs = "SELECT FROM pgrelay.log WHERE status = 'ok'"
    schedule("job")
    process = processor(env=JSON_AND_HTTP)
    port = port_of(process)
    with ExitStack() as clients:

        def send(request):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.sendall(request)
            return client

        def job_overtakes_a_scrape():
            """A scrape gives up after a while, so on a stalled machine this may take another try."""
            before = db.execute(runs).rowcount
            scrape = send(b"GET /metrics HTTP/1.0\r\n\r\n")
            wait_for(lambda: db.execute(scraping).rowcount or is_answered(scrape))
            db.execute("SELECT pgrelay.run_job_now('job')")
            wait_for(lambda: db.execute(runs).rowcount > before)
            return not is_answered(scrape)

        for request in [b"\xff\x00 nonsense\r\n\r\n", *[b"GET /hea"] * 40]:
            send(request)
        wait_for(job_overtakes_a_scrape)
        assert process.stop() == 0
    assert {record["level"] for record in records(process)} == {"info"}


def test_idle_clients_make_way_for_a_probe(processor):
    port = port_of(processor(env=JSON_AND_HTTP))
    with ExitStack() as clients:
        idle = [clients.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(100)]
        wait_for(lambda: get(port, "/healthz")[0] == 200)
        wait_for(lambda: sum(not is_answered(client) for client in idle) <= MAX_CLIENTS)


def test_a_port_in_use_is_refused_in_the_logs_format(processor):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        process = processor("--http", taken.getsockname()[1], "--log-format", "json")
        assert process.wait() == 1
    (record,) = records(process)
    assert record["level"] == "error" and "--http" in record["reason"]


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("9850", ("127.0.0.1", 9850)),
        (" localhost:9850 ", ("localhost", 9850)),
        ("[::1]:9850", ("::1", 9850)),
        (":9850", ("", 9850)),
        *[(text, None) for text in ("localhost", "localhost:65536", "::1:9850", "http://localhost:9850")],
    ],
)
def test_addresses_as_people_type_them(text, address):
    run = main.get_command(None, "run")
    if address:
        assert run.make_context("run", ["--http", text]).params["http"] == address
    else:
        with pytest.raises(click.BadParameter, match="HOST:PORT"):
            run.make_context("run", ["--http", text])


@pytest.mark.parametrize(
    ("arguments", "needless"),
    [
        (["--help"], {"asyncio", "psycopg", "rich"}),
        (["run", "--help"], {"rich", "rattler", "pg_relay.tasks"}),
        (["jobs", "--help"], {"pg_relay.processor", "pg_relay.tasks"}),
    ],
)
def test_a_command_loads_only_what_it_needs(arguments, needless):
    script = "import sys; from pg_relay.cli import main; main(standalone_mode=False); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    loaded = set(output.splitlines()[-1].split())
    assert "click" in loaded
    assert not loaded & {*needless, "aiohttp", "aiosmtplib", "prometheus_client"}
