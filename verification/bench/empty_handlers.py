"""The apps of the row `overhead`: one for each kind of handler, which does no work."""

from pg_relay import App, Event
from verification.bench.peers.tally import note_call

asynchronous, threaded, atomic, task = App(), App(), App(), App()


@asynchronous.handler("empty")
async def on_the_loop(event: Event) -> None:
    note_call()


@threaded.handler("empty")
@atomic.handler("empty", atomic=True)
def on_a_thread(event: Event) -> None:
    note_call()


@task.task
async def empty(order_id: int, note: str) -> None:
    note_call()
