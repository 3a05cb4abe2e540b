"""Where cases run: on this machine, or on a Dask cluster. Both give results as they finish."""

import multiprocessing
import os
import uuid
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from typing import Any

lazy import distributed

from sonofuse.cohort.case import CaseResult
from sonofuse.cohort.manifest import Case
from sonofuse.cohort.workers import Workers
from sonofuse.core.errors import InputError
from sonofuse.core.parallel import thread_count

_MOST_WORKERS = 8  # by default, because each needs its own memory
_on_this_node: dict[str, Workers] = {}
"""In a Dask worker, the processes of each batch."""


def run_locally(cases: Sequence[Case], workers: int | None) -> Generator[CaseResult]:
    count = max(1, min(workers or min(thread_count(), _MOST_WORKERS), len(cases)))
    with ThreadPoolExecutor(count) as threads, closing(Workers(max(1, thread_count() // count))) as processes:
        for future in as_completed([threads.submit(processes.run, case) for case in cases]):
            yield future.result()


def run_on_cluster(cases: Sequence[Case], client: Any) -> Generator[CaseResult]:
    """Dask gives a lost worker's cases to another. A case runs in a child process, so it cannot kill one."""
    batch = uuid.uuid4().hex
    futures = {
        client.submit(_run_on_node, batch, case, key=f"case-{batch}-{index}"): case
        for index, case in enumerate(cases)
    }
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except distributed.KilledWorker:
                yield CaseResult.from_error(
                    futures[future],
                    InputError(None, "Every Dask worker that took it died", "Run the batch again."),
                )
            except Exception as error:
                raise InputError(
                    None,
                    "The cluster failed",
                    "Check that its scheduler runs and that its workers have this version of sonofuse, then run "
                    "the batch again to resume it.",
                    f"{type(error).__name__}: {error}",
                ) from error
    finally:
        with suppress(Exception):  # the scheduler may be gone
            if client.status == "running":
                client.cancel(list(futures))
                client.run(_close_on_node, batch, on_error="ignore")


def _run_on_node(batch: str, case: Case) -> CaseResult:
    """Each of a Dask worker's threads stands for one core, unless the node says otherwise."""
    threads = thread_count() if os.environ.get("SONOFUSE_THREADS") else 1
    # Python lets no daemon, as a Dask worker is, have children, lest they outlive it. Ours end with it.
    multiprocessing.current_process().daemon = False
    return _on_this_node.setdefault(batch, Workers(threads)).run(case)


def _close_on_node(batch: str) -> None:
    if workers := _on_this_node.pop(batch, None):
        workers.close()
