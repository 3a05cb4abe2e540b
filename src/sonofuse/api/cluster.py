"""Dask distributed, which is an optional extra."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from operator import call
from pathlib import Path
from typing import Any

from sonofuse.core.errors import InputError

_PATIENCE = 10  # seconds for a scheduler to answer


@contextmanager
def connect(scheduler: str) -> Iterator[Any]:
    """A client of the scheduler at an address, or of the one that wrote a `.json` scheduler file."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask. Install it with: pip install "sonofuse[cluster]"') from None
    in_file = str(scheduler).endswith(".json")
    if not str(scheduler).strip() or (in_file and not Path(scheduler).is_file()):
        raise InputError(f"There is no scheduler file {str(scheduler)!r}. Start `dask scheduler` first.")
    try:
        where = {"scheduler_file" if in_file else "address": str(scheduler)}
        client = Client(**where, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler}. Give the address that `dask scheduler` printed, "
            "such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        yield client


class ClusterExecutor(Executor):
    """Its `map` uploads the function once, however many items there are: a function may hold large arrays."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def map(self, fn: Callable[..., Any], *iterables: Iterable[Any], **_: Any) -> Iterator[Any]:
        client, items = self._client, list(zip(*iterables, strict=False))
        client.wait_for_workers(1)
        # Each of these gets a copy, so the loss of one worker loses nothing.
        workers = list(client.nthreads())[: len(items)]
        (shared,) = client.scatter([fn], workers=workers, broadcast=True, hash=False)
        return iter(client.gather([client.submit(call, shared, *item, pure=False) for item in items]))


@contextmanager
def cluster_executor(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    with connect(scheduler) as client:
        yield ClusterExecutor(client)
