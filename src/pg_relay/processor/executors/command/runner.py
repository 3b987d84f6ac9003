"""One run of a command: at least once, and never beside its own repeat.

The run takes a session that executes nothing. Its backend is on the lease, and guardian.py keeps it there.
"""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pg_relay.processor.attempt import UNSTARTED, Attempt
from pg_relay.processor.postgres.session import ConnectionLost, Session, SqlError, within
from pg_relay_server.dispatch.protocol import Result, Run

BEAT_SECONDS = 0.5
# The runs of a Processor that is frozen or cut off fire again after about 20 s: CONTROL_IDLE_SECONDS, and
# then recovery's ORPHAN_SECONDS. This and the guardian's TERM_SECONDS must be well within that, and within
# recovery's COMMAND_SECONDS.
SILENCE_SECONDS = 14

_GUARDIAN = str(Path(__file__).with_name("guardian.py"))


async def execute(attempt: Attempt) -> Result:
    run, session = attempt.run, await attempt.connect()
    await attempt.attach(session)
    if session.closed:
        return UNSTARTED
    environment = environment_for(run, os.environ)
    try:
        guardian = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", _GUARDIAN),
            env=environment,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            pass_fds=[session.share_socket()],
            start_new_session=True,  # Ctrl-C, and whatever kills the Processor's group, must not reach it.
        )
    except OSError as error:
        return _result(run, {"refusal": error.strerror})
    assert guardian.stdin
    order = {"arguments": attempt.context.config.commands[run.action or ""], "environment": environment}
    order_line = json.dumps(order | {"input": run.payload or "", "silence_seconds": SILENCE_SECONDS})
    guardian.stdin.write(order_line.encode() + b"\n")

    ending = asyncio.create_task(_read_outcome(guardian))
    reason = "its Processor stopped answering"
    try:
        await _beat_until(ending, session, guardian.stdin)
    except (ConnectionLost, SqlError) as error:
        reason = f"its session was lost: {error}"
    except asyncio.CancelledError:
        if not attempt.aborted:
            raise
    finally:
        guardian.stdin.close()
        # A run that has been reported can repeat, so wait for the guardian, however often a shutdown cancels.
        while not ending.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([ending])
    said = ending.result()
    if "output" in said and said["code"] is None:
        return (attempt.aborted or Result("lost", reason))._replace(detail=said["output"] or None)
    return _result(run, said)


def environment_for(run: Run, inherited: Mapping[str, str]) -> dict[str, str]:
    """Leaves out the Processor's own variables, which hold its DSN, passwords and secrets."""
    period_from, period_to = run.period or ("", "")
    return {
        name: value
        for name, value in inherited.items()
        if not name.startswith("PG_RELAY_") and name != "PGPASSWORD"
    } | {
        "PG_RELAY_RUN_ID": str(run.run_id),
        "PG_RELAY_JOB_NAME": run.job_name or "",
        "PG_RELAY_SCHEDULED_FOR": run.scheduled_for,
        "PG_RELAY_PERIOD_FROM": period_from,
        "PG_RELAY_PERIOD_TO": period_to,
        "PG_RELAY_WINDOW_ENDS_AT": run.window_ends_at or "",
    }


async def _beat_until(ending: "asyncio.Task[Any]", session: Session, guardian: asyncio.StreamWriter) -> None:
    """Each heartbeat shows the guardian that this process runs, and that the lease's backend answers it."""
    while not (await asyncio.wait([ending], timeout=BEAT_SECONDS))[0]:
        await within(SILENCE_SECONDS, session, "SELECT")
        guardian.write(b".")


async def _read_outcome(guardian: asyncio.subprocess.Process) -> dict[str, Any]:
    assert guardian.stdout
    said: dict[str, Any] = {}
    for line in (await guardian.stdout.read()).splitlines():
        said |= json.loads(line)
    if said.keys() == {"pid"}:  # The guardian was killed.
        with suppress(OSError):
            os.killpg(said["pid"], signal.SIGKILL)
    await guardian.wait()
    return said


def _result(run: Run, said: dict[str, Any]) -> Result:
    what, code, output = f'command "{run.action}"', said.get("code"), said.get("output") or None
    if "refusal" in said:
        hint = "Check the program that the Processor's --command names."
        return Result("error", f"{what} could not start: {said['refusal']}", hint=hint)
    if code is None:
        return Result("lost", f"the process that watched {what} was killed")
    if code < 0:
        message = f"{what} was ended by signal {-code} ({signal.strsignal(-code)})"
        return Result("error", message, detail=output, command_tag=f"SIGNAL {-code}")
    if code > 0:
        return Result("error", f"{what} exited with status {code}", detail=output, command_tag=f"EXIT {code}")
    return Result("ok", detail=output, command_tag="EXIT 0")
