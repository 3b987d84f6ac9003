"""The rows of tasks, and the results of steps."""

import json

from pg_relay_server.dispatch.policy.changes import Audit
from pg_relay_server.dispatch.store.statement import Record, Statement, as_json
from pg_relay_server.workflow.policy.graph import WORK
from pg_relay_server.workflow.policy.progress import Report, State, Task
from pg_relay_server.workflow.policy.runs import Run

AddressedReport = tuple[int, Report]
"""The row of a run, and a report for it."""

# A task that refers to its SQL says in `claim_bytes` how much of a claim's budget it takes: that SQL, and
# this much for leasing and ending it. A claim then takes 256 tasks. Without it, prefetch took 600, in 100 ms.
_BYTES_OF_A_TASK = 2048

# A task with any other option needs a lease, since a batch would ignore that.
_BATCHABLE_OPTIONS = {*Task._fields, "run_row", "step_name", "graph", "name", "claim_bytes", "atomic"}

# One INSERT for a poll's tasks costs half of a call of _enqueue() for each. A step's own SQL stays in its
# graph. Other work with no payload gets its item, or else the summary.
# A condition holds no key, and is audited only if it fails.
# An item's number changes when its run is resumed, so its message is named by its position and value.
_QUEUE = Statement(
    """
    INSERT INTO pgrelay.queue (
        workflow_run_id, owner, by_admin, node_id, scheduled_for, period, options, timeout, max_retries,
        run_at, channel, detached, pinned, run_as, login, settings, concurrency_key, key_hash, log_mode,
        track, payload, database, message_prefix)
    SELECT (r).workflow_run_id, (r).owner, (r).by_admin, (r).node_id, (r).scheduled_for, (r).period,
           t.options || coalesce(summary.options, '{}'), t.timeout, coalesce(t.max_retries, (r).max_retries),
           coalesce(pgrelay._from_micros(t.due_us), clock_timestamp()),
           coalesce(t.channel, 'pg_relay.step'), t.channel IS NULL,
           t.channel IS NOT NULL AND (SELECT node_restricted FROM pgrelay.channel WHERE name = t.channel),
           CASE WHEN t.channel IS NULL THEN (r).run_as END, CASE WHEN t.channel IS NULL THEN (r).login END,
           CASE WHEN t.channel IS NULL THEN (r).settings END, key,
           CASE WHEN key IS NOT NULL THEN pgrelay._key_hash(key, (r).owner, (r).by_admin) END,
           CASE WHEN t.is_work THEN (r).log_mode ELSE 'errors' END,
           CASE WHEN key IS NOT NULL THEN 'keyed' WHEN t.channel IS NOT NULL THEN 'solo'
                WHEN t.may_batch AND NOT (r).login AND (r).settings IS NULL THEN 'event'
                ELSE 'detached' END::pgrelay.track,
           CASE WHEN t.payload IS NOT NULL OR t.options ? 'claim_bytes' THEN t.payload
                WHEN t.item = 0 THEN summary.payload ELSE coalesce(i.value, '') END,
           CASE WHEN t.item_is_database THEN i.value ELSE t.database END,
           t.message_prefix || coalesce(
               '.' || i.position || '.' || to_hex(hashtextextended(coalesce(i.value, ''), 0)), '')
    FROM json_to_recordset($1) AS t (
        may_batch boolean,
        run_row bigint, options jsonb, payload text, timeout interval, max_retries integer, due_us bigint,
        is_work boolean, channel text, list_id bigint, item integer, message_prefix text,
        database text, item_is_database boolean)
    CROSS JOIN LATERAL (
        SELECT r, CASE WHEN t.is_work THEN r.concurrency_key END AS key FROM pgrelay.queue AS r
        WHERE r.id = t.run_row LIMIT 1) AS run
    CROSS JOIN LATERAL pgrelay._summary_for(
        r, CASE WHEN t.payload IS NULL AND t.item = 0 THEN t.channel END) AS summary
    LEFT JOIN LATERAL (
        SELECT i.position, i.value FROM pgrelay._workflow_item AS i
        WHERE t.item > 0 AND (i.run_id, i.list_id, i.item) = ((r).workflow_run_id, t.list_id, t.item)
        LIMIT 1) AS i ON true
    """,
    "json",
)

# For a step that runs elsewhere. A run with no input has JSON's null, which can still be cast.
input_of = Statement("SELECT coalesce(pgrelay._input_of($1)::text, 'null')", "bigint").value
item_of = Statement(
    """SELECT (SELECT i.value FROM pgrelay.queue AS r, pgrelay._workflow_item AS i
               WHERE r.id = $1 AND (i.run_id, i.list_id, i.item) = (r.workflow_run_id, $2, $3))""",
    *("bigint", "bigint", "integer"),
).value

_KEEP_OUTPUT = Statement("SELECT pgrelay._keep_returned($1, $2)", "bigint", "text")

_TAKE_ANSWERS = Statement(
    "DELETE FROM pgrelay._workflow_answer WHERE row_id = ANY ($1) RETURNING row_id, answer::text", "bigint[]"
)

_KEEP_RESULTS = Statement(
    """
    INSERT INTO pgrelay._workflow_result (
        run_id, step, item, list_id, round, status, attempts, started_at, finished_at, output, message,
        task_id)
    SELECT run_id, step, item, list_id, round, status, attempts, pgrelay._from_micros(started_us),
           pgrelay._from_micros(finished_us), answer::jsonb, message, task_id
    FROM json_to_recordset($1) AS r (
        run_id bigint, step smallint, item integer, list_id bigint, round integer, status text,
        attempts integer, started_us bigint, finished_us bigint, answer text, message text, task_id bigint)
    """,
    "json",
)

_FORWARD = Statement(
    """
    SELECT pgrelay._queue_report(r, jsonb_build_object('report_to', r.id), $2, pgrelay._from_micros($3))
    FROM pgrelay.queue AS r WHERE r.id = $1
    """,
    *("bigint", "text", "bigint"),
)

_WITHDRAW = Statement(
    """
    DELETE FROM pgrelay.queue WHERE id = ANY (ARRAY(
        SELECT id FROM pgrelay.queue
        WHERE workflow_run_id = $1 AND options ? 'phase' AND run_id IS NULL AND node_id = pgrelay._this_node()
        LIMIT $2 FOR UPDATE SKIP LOCKED))
    RETURNING id, options::text, attempt
    """,
    *("bigint", "integer"),
)
_STOP_LEASES = Statement(
    """
    UPDATE pgrelay.lease SET ending = 'stop', ending_detail = $2 WHERE run_id = ANY (ARRAY(
        SELECT l.run_id FROM pgrelay.queue AS q JOIN pgrelay.lease AS l ON l.run_id = q.run_id
        WHERE q.workflow_run_id = $1 AND l.node_id = pgrelay._this_node() AND l.ending IS NULL
          AND l.outcome IS NULL
        FOR UPDATE OF l SKIP LOCKED))
    RETURNING run_id
    """,
    *("bigint", "text"),
)
_END_WORKERS = Statement("SELECT pgrelay._end_worker(run_id) FROM unnest($1) AS run_id", "bigint[]")
_WAKE = Statement("SELECT pgrelay._wake()")


def queue(runs: list[Run]) -> None:
    rows = []
    for run in runs:
        state = run.progress.state
        rows += [_row_for(task, run, state) for task in run.progress.tasks]
    if rows:
        _QUEUE(as_json(rows))


def _row_for(task: Task, run: Run, state: State) -> Record:
    step = run.progress.graph.steps[task.step]
    options: Record = {name: value for name, value in task._asdict().items() if value is not None}
    options |= {"run_row": run.row_id, "step_name": step.name, "graph": state["graph"], "name": state["name"]}
    sql = task.sql_in(run.progress.graph)
    if sql is not None:
        options["claim_bytes"] = len(sql) + _BYTES_OF_A_TASK
    row = {
        "run_row": run.row_id,
        "options": options,
        "payload": step.payload if sql is None else None,
        "timeout": step.timeout,
        "max_retries": step.max_retries,
        "due_us": task.due_us,
    }
    if task.phase != WORK or step.channel is None:
        # A step that names a server does not inherit the workflow's database.
        server, database = (step.server, None) if step.server else state.get("place", (None, None))
        row |= {"database": step.database or database, "item_is_database": bool(task.item and step.databases)}
        if server:
            options["server"] = server
        if state["role_default_steps"]:
            options["role_defaults"] = True
    if task.phase == WORK:
        row |= {"is_work": True, "channel": step.channel, "list_id": task.list_id, "item": task.item}
        if step.channel is None and (step.atomic or state["atomic_steps"]):
            options["atomic"] = True
        options |= {name: value for name in ("on_rows", "fail_on_rows") if (value := getattr(step, name))}
        if step.channel is not None:
            first_round = state.get("sent_anew", {}).get(str(task.step), 1)
            row["message_prefix"] = f"{run.run_id}.{state['began_us']}.{task.step}.{first_round}"
        wants_batches = state.get("batch_steps") if step.batch is None else step.batch
        if wants_batches and step.suits_batches:
            row["may_batch"] = options.keys() <= _BATCHABLE_OPTIONS and not row["database"]
    return row


def keep_results(runs: list[Run]) -> None:
    rows = [_result_row(result, run) for run in runs for result in run.progress.results]
    if rows:
        _KEEP_RESULTS(as_json(rows))


def _result_row(result: Report, run: Run) -> Record:
    return {
        "run_id": run.run_id,
        "round": run.progress.round,
        "step": result.task.step,
        "item": result.task.item,
        "list_id": result.task.list_id,
        "task_id": result.task_id,
        "status": result.status,
        "attempts": result.attempts,
        "started_us": result.started_us,
        "finished_us": result.finished_us,
        "answer": result.answer,
        "message": result.message,
    }


def reports_of(ended: list[Audit]) -> list[AddressedReport]:
    answers = _take_answers([run.row.id for run, _ in ended])
    reports = []
    for run, result in ended:
        run_row, task = run.row.options["run_row"], Task.of(run.row.options)
        status = result.status if result.status in ("ok", "cancelled") else "error"
        item = item_of(run_row, task.list_id, task.item) if task.item and status == "error" else None
        report = Report(
            *(task, status, result.message, result.sqlstate, run.attempt, run.started_us, run.finished_us),
            answers.get(run.row.id),
            item and item[:1000],
            result.detail if status == "error" else None,
            run.row.id if task.phase == WORK else None,
        )
        reports.append((run_row, report))
    return reports


def _take_answers(row_ids: list[int]) -> dict[int, str]:
    return {record["row_id"]: record["answer"] for record in _TAKE_ANSWERS(row_ids)}


def forward(run_row: int, report: Report, due_us: int) -> None:
    """Queues a report whose run is locked, or is on another node, for a later claim there."""
    _FORWARD(run_row, as_json(report), due_us)


def read_forwarded(options: Record, payload: str) -> list[AddressedReport]:
    """One report from forward(), or the successes of a batch from pgrelay._report_tasks()."""
    if "of_batch" in options:
        return [
            (task["run_row"], Report(Task.of(task), "ok", None, None, attempt, began, ended, task_id=row_id))
            for row_id, attempt, began, ended, task in json.loads(payload)
        ]
    fields, *rest = json.loads(payload)
    return [(options["report_to"], Report(Task(*fields), *rest))]


def withdraw(run: Run, now_us: int, count: int) -> list[Report]:
    """Takes up to `count` of a stopping run's waiting tasks out of the queue."""
    withdrawn = _WITHDRAW(run.run_id, count)
    if not withdrawn:
        return []
    answers, reason = _take_answers([record["id"] for record in withdrawn]), run.progress.state["stop"][1]
    return [
        Report(
            Task.of(json.loads(record["options"])),
            *("cancelled", reason, None, record["attempt"] - 1, None, now_us, answers.get(record["id"])),
            task_id=record["id"],
        )
        for record in withdrawn
    ]


def end_workers(run: Run) -> None:
    """Stops the tasks that a stopping run has in progress. Each is then reported as it ends."""
    if stopped := _STOP_LEASES.column(run.run_id, run.progress.state["stop"][1]):
        _END_WORKERS(stopped)
        wake()


def wake() -> None:
    _WAKE()


def keep_output(task_id: int, output: str) -> str | None:
    refusal: str | None = _KEEP_OUTPUT.value(task_id, output)
    return refusal
