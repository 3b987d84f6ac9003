import asyncio
import json
import time

import django
from django.db import connection, transaction
from django.db.models import F
from django.dispatch import receiver

from pg_relay import Discard
from pg_relay.django import app
from pg_relay.django.framework import signals
from tests.orm.counting import misbehave
from tests.orm.probe.models import Counter

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task


def counter(n=0):
    return Counter.objects.filter(name="abc"[n % 3])


@receiver([signals.task_started, signals.task_finished])
def tell(task_result, **_):
    print(f"signal {task_result.id} {task_result.status} {len(task_result.errors)}\n", end="")


@task
def echo(*args, **kwargs):
    return [args, kwargs]


@task
async def echo_async(*args, **kwargs):
    await asyncio.sleep(0)
    return [args, kwargs]


@task
def fail(how):
    if how == "result":
        return lambda: None
    raise {
        "value": ValueError("it failed"),
        "exit": SystemExit("it failed"),
        "module": json.JSONDecodeError("it failed", "", 0),
        "syntax": SyntaxError("it failed", ("file", 1, 1, "x")),
        "discard": Discard("reason: it failed"),
    }[how]


@task(takes_context=True, retries=2, retry_delay=0.01)
def third_time(context):
    if context.attempt < 3:
        raise KeyError(context.attempt)
    return [context.task_result.id, context.task_result.status, len(context.task_result.errors)]


@task(max_concurrency=1)
def limited():
    pass


@task
def add():
    return counter().update(total=F("total") + 1)


@task
async def add_async():
    return await counter().aupdate(total=F("total") + 1)


@task(atomic=True, takes_context=True, retries=5, retry_delay=0.01)
def increment(context, n):
    counter(n).update(total=F("total") + 1)
    misbehave(n, context.attempt)


@task(atomic=True, takes_context=True, retries=5, retry_delay=0.01)
async def increment_async(context, n):
    await counter(n).aupdate(total=F("total") + 1)
    misbehave(n, context.attempt)


@task(atomic=True, timeout=0.5)
def add_and(then):
    counter().update(total=F("total") + 1)
    if then == "hang in SQL":
        connection.cursor().execute("SELECT pg_sleep(60)")
    elif then == "finish late":
        time.sleep(1)
    elif then == "roll back":
        transaction.set_rollback(True)
    elif then == "fail after the commit":
        transaction.on_commit(lambda: 1 / 0)
    return "100% 'done' :é\\"


@task(atomic=True, timeout=0.5)
async def add_and_hang():
    await counter().aupdate(total=F("total") + 1)
    await asyncio.sleep(60)


@app.task(atomic=True)
def typed(amount: int) -> int:
    counter().update(total=F("total") + amount)
    return 10 // amount


@app.task(atomic=True)
async def typed_async(amount: int) -> int:
    await counter().aupdate(total=F("total") + amount)
    return 10 // amount
