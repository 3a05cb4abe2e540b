import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest

from sonofuse import InputError
from sonofuse.core.parallel import in_chunks, thread_count, thread_map, together
from sonofuse.core.progress import on_compile, part


@pytest.mark.parametrize("threads", ["1", "3"])
def test_chunks_do_not_depend_on_threads(threads, monkeypatch):
    monkeypatch.setenv("SONOFUSE_THREADS", threads)
    assert in_chunks(lambda *span: span, 10, chunks=3) == [(0, 3), (3, 6), (6, 10)]


def test_nested_and_concurrent_calls_keep_their_order(monkeypatch):
    monkeypatch.setenv("SONOFUSE_THREADS", "2")

    def table(scale):
        return thread_map(lambda i: thread_map(lambda j: scale * i * j, range(4)), range(9))

    with ThreadPoolExecutor(4) as callers:
        tables = list(callers.map(table, range(8)))
    assert tables == [[[scale * i * j for j in range(4)] for i in range(9)] for scale in range(8)]


def test_a_call_from_inside_another_gets_the_core_that_fell_idle(monkeypatch):
    monkeypatch.setenv("SONOFUSE_THREADS", "2")
    workers = set()

    def until_helped(_):
        workers.add(threading.get_ident())
        time.sleep(0.01 * (len(workers) < 2))

    together(lambda: None, lambda: thread_map(until_helped, range(500)))
    assert len(workers) >= 2


def test_an_error_on_any_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setenv("SONOFUSE_THREADS", "3")
    for bad in range(6):
        with pytest.raises(ZeroDivisionError):
            thread_map(lambda i, bad=bad: 1 / (i - bad), range(6))


def test_compiling_is_announced_but_running_is_not():
    calls, double = [], numba.njit(lambda x: 2 * x)
    on_compile.append(lambda: calls.append(1))
    try:
        assert (double(1), double(2), calls) == (2, 4, [1])
    finally:
        on_compile.clear()


def test_progress_of_a_part():
    assert part(lambda step, done: (step, done), 0.5, 1)("fit", 0.5) == ("fit", 0.75)


def test_threads_may_be_auto_but_no_other_word(monkeypatch):
    monkeypatch.delenv("SONOFUSE_THREADS", raising=False)
    cores = thread_count()
    monkeypatch.setenv("SONOFUSE_THREADS", "Auto")
    assert thread_count() == cores
    monkeypatch.setenv("SONOFUSE_THREADS", "many")
    with pytest.raises(InputError, match="whole number"):
        thread_count()


def test_kernels_run_whatever_state_their_cache_is_in(tmp_path):
    """A file where a folder belongs is unwritable even for root."""
    (tmp_path / "own.py").write_text(
        "from sonofuse.core.parallel import kernel\n@kernel\ndef six(): return 6"
    )
    (tmp_path / "__pycache__").touch()

    def run(cache):
        places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / cache))
        command = [sys.executable, "-c", "import own; print(own.six(), len(own.six.stats.cache_hits))"]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | places, text=True).split()

    assert run("__pycache__/home") == run("cache") == ["6", "0"]
    for pattern in "*.nbc", "*.nbi":
        (file,) = (tmp_path / "cache").rglob(pattern)
        file.write_bytes(b"")
        assert (run("cache"), run("cache")) == (["6", "0"], ["6", "1"])
    file.unlink()
    file.mkdir()
    assert run("cache") == ["6", "0"]
