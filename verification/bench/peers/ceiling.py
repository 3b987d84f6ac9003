"""The ceiling: a bare PL/pgSQL loop, with no client in the way."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from verification.bench.stage import ACTION, Database, Stage

# One loop waits for its commits; more can use that time. The value is the number of connections.
SET_UPS = {"ceiling (1 loop)": 1, "ceiling (2 loops)": 2, "ceiling (4 loops)": 4}
SUCCESSES = "SELECT count(*) FROM ceiling_log WHERE status = 'ok'"


def fill(db: Database, count: int) -> None:
    db.execute(Path(__file__).with_suffix(".sql").read_text())
    db.execute("INSERT INTO ceiling_queue SELECT i, i FROM generate_series(1, %s) AS i", [count])


def drain(stage: Stage, db: Database, loops: int) -> None:
    with ExitStack() as stack, ThreadPoolExecutor(loops) as pool:
        connections = [stack.enter_context(stage.connect(db.info.dbname)) for _ in range(loops)]
        list(pool.map(lambda each: each.execute("CALL drain(%s)", [ACTION]), connections))
