"""What a type checker makes of tasks. In strict mode, an `ignore` that hides no error is an error."""

import subprocess
import sys

from tests.docs.pages import ROOT

PROGRAM = """
from psycopg import AsyncConnection
from pg_relay import App, Event

app = App()

@app.task
def plain(a: int) -> str:
    return ""

@app.task(atomic=True, retries=1)
async def atomic(connection: AsyncConnection, a: int) -> int:
    connection.execute("")  # type: ignore[unused-coroutine]
    return a

@app.handler("a", atomic=True)
async def handler(event: Event[AsyncConnection]) -> None:
    event.connection.execute("")  # type: ignore[unused-coroutine]

@app.handler("b", atomic=True)  # type: ignore[type-var]
async def unannotated(event: Event) -> None:
    event.connection.execute("")

async def use() -> int:
    plain.using(None).options(delay=1).send("1")  # type: ignore[arg-type]
    plain.send(b=1)  # type: ignore[call-arg]
    plain.send(1).result() + 1  # type: ignore[operator]
    plain("1")  # type: ignore[arg-type]
    return await (await atomic.asend(1)).aresult() + len(plain(1))
"""


def test_mypy_rejects_wrong_arguments_wrong_results_and_a_missing_await(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


def test_the_package_and_the_processor_load_no_optional_library():
    program = "import sys, pg_relay, pg_relay.cli, pg_relay.processor.loop; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"pydantic", "asyncpg", "sqlalchemy", "django", "opentelemetry"}
