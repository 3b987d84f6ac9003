"""The Python that travels inside a function's body."""

import pytest

from pg_relay.install import InstallError, install_script
from tests.support import open_connection, temporary_database

ANSWER = "plpy/pg_relay_server/answer.py"
AWKWARD_TEXT = '''TEXT = """one
  two $python$ $$ \\\\ 'three' \N{SNOWMAN}
four"""

def answer(number):
    return sum(map(ord, TEXT))
'''


def test_every_form_of_absolute_import_works(toy):
    toy.write("plpy/pg_relay_server/deep/__init__.py", "from pg_relay_server.deep.one import ONE\n")
    toy.write("plpy/pg_relay_server/deep/one.py", "ONE = 1\n")
    toy.write("plpy/pg_relay_server/deep/ten.py", "TEN = 10\n")
    toy.write("plpy/pg_relay_server/hundred.py", "HUNDRED = 100\n")
    toy.write("plpy/pg_relay_server/never.py", "raise SystemError('imported without need')\n")
    toy.write(
        ANSWER,
        """from __future__ import annotations
from dataclasses import dataclass
import plpy
import pg_relay_server.hundred
from pg_relay_server.deep import ONE

@dataclass(frozen=True)
class Box:
    number: int

def answer(number):
    from pg_relay_server.deep import ten
    if number < 0:
        import pg_relay_server.never
    return Box(number).number + ONE + ten.TEN + hundred() + plpy.execute("SELECT 0 AS n")[0]["n"]

def hundred():
    return pg_relay_server.hundred.HUNDRED
""",
    )
    toy.install()
    assert toy.value("SELECT pgrelay.answer(1000)") == 1111


def test_modules_load_once_and_leave_no_trace_for_other_code(toy):
    toy.write(ANSWER, "calls = []\ndef answer(number):\n    calls.append(number)\n    return len(calls)\n")
    toy.install()
    toy.db.execute("""
        CREATE FUNCTION shared_state() RETURNS text LANGUAGE plpython3u AS $$
        import builtins, sys
        ours = [name for name in sys.modules if "relay" in name]
        return repr([GD, sys.path, sys.meta_path, builtins.__import__, ours])
        $$""")
    before = toy.value("SELECT shared_state()")
    assert [toy.value("SELECT pgrelay.answer(0)") for _ in range(3)] == [1, 2, 3]
    assert toy.value("SELECT shared_state()") == before


def test_source_arrives_intact_in_a_latin1_database(toy, server):
    toy.write(ANSWER, AWKWARD_TEXT)
    expected = {}
    exec(AWKWARD_TEXT, expected)
    with temporary_database(server.dsn(), "ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0") as latin1:
        toy.install(dsn=latin1)
        with open_connection(latin1) as db:
            assert db.execute("SELECT pgrelay.answer(0)").fetchone()[0] == expected["answer"](0)


def test_it_loads_in_parallel_workers(toy):
    toy.write(ANSWER, "import os\ndef answer(number):\n    return os.getpid()\n")
    toy.install()
    toy.db.execute("""
        CREATE TABLE numbers WITH (parallel_workers = 2) AS SELECT generate_series(1, 1000) AS n;
        SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET parallel_leader_participation = off""")
    assert (
        toy.value("SELECT count(*) FROM numbers WHERE pgrelay.answer(n) <> " + str(toy.db.info.backend_pid))
        == 1000
    )


@pytest.mark.parametrize(
    ("source", "complaint"),
    [(None, "which is not in"), ("from . import other\n", "relative import on line 1")],
)
def test_the_builder_refuses_what_the_server_could_not_load(toy, source, complaint):
    toy.write(ANSWER, source) if source else toy.remove(ANSWER)
    with pytest.raises(InstallError, match=complaint):
        install_script("core", toy.root)
