"""The process between a Processor and one run of a command. It runs as a script, on the standard library.

It holds a copy of the socket of the run's session, and exits only when the command's process group is gone.
So the session's backend, and with it the lease, outlasts the command even if the Processor is killed.

Standard input brings the order as a line of JSON, and then heartbeats. The command is ended when they stop.
Standard output takes two lines of JSON: the command's pid, and how it ended.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import IO, Any

OUTPUT_BYTES = 4096
# Between SIGTERM, on which pg_dump and psql cancel their queries, and SIGKILL.
TERM_SECONDS = 2

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class Guardian:
    def __init__(self, order: dict[str, Any]) -> None:
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # A container's init may leave orphans in the group as zombies.
        self._order = order
        self._command = subprocess.Popen(
            order["arguments"],
            env=order["environment"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=partial(_before_exec, os.dup(1)),
        )
        self._output = b""
        self._code: int | None = None
        self._over = threading.Event()

    def watch(self) -> dict[str, Any]:
        """`code` is None if the command was cut short, whatever it then exited with."""
        reader = threading.Thread(target=self._read, args=[self._command.stdout], daemon=True)
        reader.start()
        threading.Thread(target=self._feed, args=[self._command.stdin], daemon=True).start()
        threading.Thread(target=self._reap, daemon=True).start()
        threading.Thread(target=self._listen, daemon=True).start()
        self._over.wait()
        code = self._code
        _end_group(self._command.pid)
        reader.join(1)  # A daemon that has left the group may keep the pipe open.
        return {"code": code, "output": self._output.decode(errors="replace")}

    def _feed(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:
            pipe.write(self._order["input"].encode())

    def _read(self, pipe: IO[bytes]) -> None:
        while more := os.read(pipe.fileno(), 65536):
            self._output = (self._output + more)[-OUTPUT_BYTES:]

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == self._command.pid:
                    self._code = os.waitstatus_to_exitcode(status)
                    self._over.set()

    def _listen(self) -> None:
        while select.select([0], [], [], self._order["silence_seconds"])[0] and os.read(0, 4096):
            pass
        self._over.set()


def _before_exec(to_processor: int) -> None:
    """Should the guardian be killed, the kernel ends the program, and the Processor the rest of its group."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _say({"pid": os.getpid()}, to_processor)


def _end_group(group: int) -> None:
    """A member that may not be signalled, as under sudo, is waited for."""
    kill_at, number = time.monotonic() + TERM_SECONDS, int(signal.SIGTERM)
    with suppress(ProcessLookupError):
        while True:
            with suppress(PermissionError):
                os.killpg(group, number)
            time.sleep(0.01)
            number = signal.SIGKILL if time.monotonic() > kill_at else 0


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


def _say(message: dict[str, Any], descriptor: int = 1) -> None:
    with suppress(BrokenPipeError):
        os.write(descriptor, json.dumps(message).encode() + b"\n")


def main() -> None:
    # A service manager may signal every process of the service. The Processor decides when a run ends.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        return
    try:
        guardian = Guardian(json.loads(line))
    except OSError as error:
        _say({"refusal": error.strerror})
    else:
        _say(guardian.watch())


if __name__ == "__main__":
    main()
    os._exit(0)  # Threads may still be blocked on pipes.
