from concurrent.futures import ThreadPoolExecutor

import pytest

from sonofuse.core.parallel import in_chunks, inline, thread_map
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


def test_an_error_on_any_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setenv("SONOFUSE_THREADS", "3")
    for bad in range(6):
        with pytest.raises(ZeroDivisionError):
            thread_map(lambda i, bad=bad: 1 / (i - bad), range(6))


def test_compiling_is_announced_but_running_is_not():
    calls, double = [], inline(lambda x: 2 * x)
    on_compile.append(lambda: calls.append(1))
    try:
        assert (double(1), double(2), calls) == (2, 4, [1])
    finally:
        on_compile.clear()


def test_progress_of_a_part():
    assert part(lambda step, done: (step, done), 0.5, 1)("fit", 0.5) == ("fit", 0.75)
