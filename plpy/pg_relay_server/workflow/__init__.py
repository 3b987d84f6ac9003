"""Workflows: jobs with steps. Dispatch imports this package only when it meets a row of one.

All that changes is in pgrelay.queue, so it is dumped, replicated and adopted like any other row:

    the job     on channel pg_relay.workflow. Its launch takes no lease: it queues a run.
    a run       one row on that channel, whose options say how far it has got. It is due only when it needs
                attention: to start, to queue more tasks, to end a wait, to time out, to stop or to be closed.
    a task      an ordinary row under an ordinary lease: a step's work, one of its items, or a condition.
                A step's SQL stays in the graph, and a claim fetches it from there. With p_batch, a batch may
                run it instead: see sql/workflow/api/batches.sql. A delay or a signal has no task.

`policy` decides, and is pure. `store` holds the SQL. As in dispatch, nothing here waits for a row lock.
"""
