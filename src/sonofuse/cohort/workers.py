"""Processes that run cases, so that one which crashes takes nothing else with it.

loky's workers never import the caller's script, which therefore needs no `__main__` guard. A pool breaks
when any of its workers dies, so each worker has a pool of its own.
"""

import os
import signal
import threading
from concurrent.futures import BrokenExecutor

import psutil
from loky import ProcessPoolExecutor

from sonofuse.cohort.case import CaseResult, run_case
from sonofuse.cohort.manifest import Case
from sonofuse.core.errors import InputError

_TRIES = 2  # a process may have been killed for another's use of memory


class Workers:
    """As many processes as there are threads that call `run` at once. They stay warm between cases."""

    def __init__(self, threads: int) -> None:
        self._environment = dict.fromkeys(
            ("SONOFUSE_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(threads)
        )
        self._lock = threading.Lock()
        self._all: list[ProcessPoolExecutor] = []
        self._idle: list[ProcessPoolExecutor] = []
        self._closed = False

    def run(self, case: Case) -> CaseResult:
        for _ in range(_TRIES):
            try:
                with self._lock:
                    if self._closed:
                        break
                    pool = self._idle.pop() if self._idle else self._start()
                    future = pool.submit(run_case, case)
                result = future.result()
            except BrokenExecutor:
                continue
            self._idle.append(pool)
            return result
        cause = "The process that ran it died twice, perhaps for lack of memory"
        return CaseResult.from_error(case, InputError(None, cause, "Use fewer workers, or crop the images."))

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for pool in self._all:
            pool.shutdown(kill_workers=pool not in self._idle)

    def _start(self) -> ProcessPoolExecutor:
        self._all.append(
            ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=self._environment)
        )
        return self._all[-1]


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, however it ends."""

    def watch() -> None:
        try:
            psutil.Process(parent).wait()
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
