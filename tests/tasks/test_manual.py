"""The Python examples of docs/workers.md, run as a reader would run them."""

import os
import re
import subprocess
import sys

from psycopg.conninfo import conninfo_to_dict

from tests.docs.pages import ROOT
from tests.jobs import call, column, notify, value

PAGE = (ROOT / "docs/workers.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)

MODELS = """
from django.db import models
class Order(models.Model):
    email = models.TextField()
"""
ORDERS = """
import django
django.setup()
from django.db import transaction
from shop.orders import Order, place_order
for email in "ann@example.com", "deleted@example.com":
    place_order(email)
with transaction.atomic():
    place_order("rolled.back@example.com")
    transaction.set_rollback(True)
Order.objects.filter(email__startswith="deleted").delete()
"""


def example(start):
    (found,) = [text for text in EXAMPLES if text.startswith(start)]
    return found


def python(folder, *arguments):
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "shop.settings"}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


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


def test_the_django_recipe(db, worker_dsn, role, tmp_path):
    call(db, "register_channel", "send_receipt", "worker", None, max_retries=8)
    db.execute(f"""
        CREATE TABLE shop_order (id bigint GENERATED ALWAYS AS IDENTITY, email text);
        GRANT ALL ON shop_order TO {role}; GRANT pgrelay_user TO {role}""")
    options = conninfo_to_dict(worker_dsn)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
    settings = f"""INSTALLED_APPS = ["shop"]\nDATABASES = {{"default": {database!r}}}\n"""
    settings += 'EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"\n'
    files = {"__init__": "", "settings": settings, "models": MODELS}
    (tmp_path / "shop").mkdir()
    for name, text in (files | {name: example(f"# shop/{name}.py") for name in ("orders", "tasks")}).items():
        (tmp_path / "shop" / f"{name}.py").write_text(text)

    python(tmp_path, "-c", ORDERS)
    sent = python(tmp_path, "-m", "pg_relay", "work", "shop.tasks:app", "--dsn", worker_dsn, "--once")
    assert re.findall(r"^To: (.*)", sent, re.M) == ["ann@example.com"]
    assert column(db, "SELECT state || ': ' || last_error FROM pgrelay.events") == [
        "failed: the order has been deleted"
    ]
