"""Processes that run cases, so that one which crashes takes nothing else with it.

Each is a fresh interpreter that runs this module, and talks in lines of JSON. Unlike `multiprocessing`, it
never imports the caller's script, which therefore needs no `__main__` guard.
"""

import _thread
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict

from sonofuse.cohort.case import CaseResult, run_case
from sonofuse.cohort.manifest import Case

_TRIES = 2  # a process may have been killed for another's use of memory
_GRACE = 5  # seconds for a process to remove its partial output


class Workers:
    """As many processes as there are threads that call `run` at once. They stay warm between cases."""

    def __init__(self, threads: int) -> None:
        shares = dict.fromkeys(("SONOFUSE_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
        self._environment = os.environ | shares | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._lock = threading.Lock()
        self._all: set[subprocess.Popen[bytes]] = set()
        self._idle: list[subprocess.Popen[bytes]] = []
        self._closed = False

    def run(self, case: Case) -> CaseResult:
        for _ in range(_TRIES):
            if (process := self._take()) is None:
                break
            assert process.stdin and process.stdout
            with suppress(OSError, ValueError):  # a dead process's pipe is broken, or gives nothing
                process.stdin.write(json.dumps(asdict(case)).encode() + b"\n")
                result = CaseResult(**json.loads(process.stdout.readline()))
                self._idle.append(process)
                return result
            self._stop(process)
        return CaseResult.of_error(case, "The process that ran it died twice, perhaps for lack of memory.")

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for process in list(self._all):
            self._stop(process)

    def _take(self) -> "subprocess.Popen[bytes] | None":
        with self._lock:
            if self._closed:
                return None
            if self._idle:
                return self._idle.pop()
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
            )
            self._all.add(process)
            return process

    def _stop(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
        process.kill()
        process.wait()
        process.stdout.close()
        self._all.discard(process)


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print must not pass for an answer
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's business
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    requests = queue.SimpleQueue[bytes]()

    def listen() -> None:
        """The pipe closes when the parent ends, however it ends."""
        for line in sys.stdin.buffer:
            requests.put(line)
        _thread.interrupt_main(signal.SIGTERM)
        requests.put(b"")  # wakes the main thread, to be interrupted
        time.sleep(_GRACE)
        os._exit(1)

    with suppress(KeyboardInterrupt, BrokenPipeError):
        threading.Thread(target=listen, daemon=True).start()
        while True:
            line = requests.get()
            answers.write(json.dumps(asdict(run_case(Case(**json.loads(line))))) + "\n")
            answers.flush()
    os._exit(0)


if __name__ == "__main__":
    _serve()
