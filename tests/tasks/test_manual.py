"""The Python examples of docs/workers.md, run as a reader would run them."""

import re
import subprocess
import sys

from tests.docs.pages import ROOT
from tests.jobs import call, notify, value

PAGE = (ROOT / "docs/workers.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)


def example(start):
    (found,) = [text for text in EXAMPLES if text.startswith(start)]
    return found


def python(folder, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_the_first_examples(db, owner_dsn, tmp_path):
    db.execute("CREATE TABLE account AS SELECT 7 AS id, 0 AS balance; GRANT ALL ON account TO PUBLIC")
    for channel, payload in {"thumbnail": '{"photo": 1042}', "credit": '{"id": 7, "sum": 5}'}.items():
        call(db, "register_channel", channel, "worker", None)
        notify(db, channel, payload)
    (tmp_path / "tasks.py").write_text(
        "".join(map(example, ["# tasks.py", '@app.handler("thumbnail"', '@app.handler("credit"']))
    )
    printed = python(tmp_path, "-m", "pg_relay", "work", "tasks:app", "--dsn", owner_dsn, "--once")
    assert (printed, value(db, "SELECT balance FROM account")) == ("resizing photo 1042\n", 5)

    opening = f"from tasks import *; import psycopg; connection = psycopg.connect({owner_dsn!r})\n"
    sending = example("handle = ").replace("print(", f"app.drain({owner_dsn!r}); print(")
    assert python(tmp_path, "-c", opening + sending) == "order 7 came to 1.50\n"
