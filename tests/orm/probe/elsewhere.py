"""No worker imports this when it starts."""

from tests.orm.probe.tasks import task


@task
def hidden():
    return "found"
