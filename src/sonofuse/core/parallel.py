"""Compiled kernels, and the threads that run them.

Kernels release the GIL and run on plain Python threads. Numba's own `parallel=True` is avoided: its
default layer aborts when two threads call at once, does not survive a fork, and compiles far slower.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ContextDecorator, suppress
from functools import cache
from operator import call
from typing import Any

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys
from threadpoolctl import ThreadpoolController

from sonofuse.core.errors import InputError
from sonofuse.core.progress import on_compile

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    # Plain loops need neither, and compile a sixth sooner without.
    "no_rewrites": True,
    "no_cfunc_wrapper": True,
}
_CHUNKS = 16


class _CompileListener(event.Listener):
    def on_start(self, _: event.Event) -> None:
        for callback in list(on_compile):
            callback()

    def on_end(self, _: event.Event) -> None:
        pass


event.register("numba:compile", _CompileListener())


class _DispensableCache(caching.FunctionCache):
    """A cache only saves time. Numba's own raises whatever a damaged or unwritable file causes."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # Numba's own first loads its whole compiler, and SciPy's BLAS with it. Compiled code needs only this.
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception:
            with suppress(OSError):
                self.flush()  # so that the kernel can be saved again
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of plain arrays: once per installation, or in each process if nothing is writable."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder can hold a cache
        compiled._cache = _DispensableCache(function)
    return compiled


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper into the kernels that call it. Python itself cannot call it.

    A kernel that called another would round differently when freshly compiled than when loaded from the cache.
    """
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)


def thread_count() -> int:
    """The threads that one call uses: `SONOFUSE_THREADS`, or else the cores that this process may use."""
    wanted = os.environ.get("SONOFUSE_THREADS", "").strip().lower()
    if wanted in ("", "auto"):
        return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    if not wanted.isdecimal():
        raise InputError(
            None, "SONOFUSE_THREADS is {}", "Set it to a whole number, or to auto.", repr(wanted)
        )
    return max(1, int(wanted))


class _Cores:
    """Counts the cores that no call is using, so that a call from inside another can have them."""

    def __init__(self, threads: int) -> None:
        self.pool = ThreadPoolExecutor(4 * threads, "sonofuse")  # some of its threads only wait for others
        self._idle, self._lock = threads - 1, threading.Lock()

    def borrow(self, most: int) -> int:
        with self._lock:
            count = max(min(most, self._idle), 0)
            self._idle -= count
        return count

    def release(self, count: int = 1) -> None:
        with self._lock:
            self._idle += count


@cache
def _cores(threads: int, process: int) -> _Cores:
    """Keyed by process, because a forked child inherits the pool but not its threads."""
    return _Cores(threads)


def thread_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` of each item, in order, on this thread and on any cores that are idle or become so."""
    jobs, cores = list(items), _cores(thread_count(), os.getpid())
    results: list[Any] = [None] * len(jobs)
    pending, helpers = deque(range(len(jobs))), list[Future[None]]()

    def work(before_each: Callable[[], None] = lambda: None) -> None:
        try:
            while pending:
                before_each()
                try:
                    index = pending.popleft()
                except IndexError:  # another thread took the last
                    return
                results[index] = function(jobs[index])
        finally:
            pending.clear()  # after an error or Ctrl-C, the other threads stop too

    def recruit() -> None:
        for _ in range(cores.borrow(len(pending) - 1)):
            helpers.append(cores.pool.submit(work))
            helpers[-1].add_done_callback(lambda _: cores.release())

    work(recruit)
    if running := [helper for helper in helpers if not helper.cancel()]:
        cores.release()
        try:
            for helper in running:
                helper.result()
        finally:
            cores.release(-1)
    return results


def together(*jobs: Callable[[], Any]) -> list[Any]:
    """The results of jobs that run side by side."""
    return thread_map(call, jobs)


def in_chunks[Result](
    function: Callable[..., Result], count: int, *args: Any, chunks: int = _CHUNKS
) -> list[Result]:
    """Call `function(start, stop, *args)` on pieces of `range(count)`.

    The pieces do not depend on the number of threads, so neither do sums of their results.
    """
    chunks = max(1, min(chunks, count))
    return thread_map(
        lambda i: function(count * i // chunks, count * (i + 1) // chunks, *args), range(chunks)
    )


class _OwnThreads(ContextDecorator):
    """Holds BLAS to one thread while any of our calls runs.

    Its idle threads spin on the cores that ours need, and their number would change how sums are rounded.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0

    def __enter__(self) -> None:
        with self._lock:
            self._calls += 1
            if self._calls == 1:
                self._limit = _blas().limit(limits=1, user_api="blas")
                _release_blas()

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._limit.restore_original_limits()
                _release_blas()


def _release_blas() -> None:
    """threadpoolctl ignores other threads until the one that last set a limit has left a `with` block."""
    with _blas().limit(limits=None):
        pass


_blas = cache(ThreadpoolController)
own_threads = _OwnThreads()
