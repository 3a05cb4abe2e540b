"""Dask distributed, which is an optional extra."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager, suppress
from operator import call
from pathlib import Path
from typing import Any

lazy from distributed import KilledWorker

from sonofuse.core.errors import InputError

_PATIENCE = 10  # seconds for a scheduler to answer
_UPLOADS = 5


@contextmanager
def connect(scheduler: str) -> Iterator[Any]:
    """A client of the scheduler at an address, or of the one that wrote a `.json` scheduler file."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            None, "--scheduler needs Dask", 'Install it with: pip install "sonofuse[cluster]"'
        ) from None
    in_file = str(scheduler).endswith(".json")
    if not str(scheduler).strip() or (in_file and not Path(scheduler).is_file()):
        raise InputError(
            None, "There is no scheduler file {}", "Start `dask scheduler` first.", repr(str(scheduler))
        )
    try:
        where = {"scheduler_file" if in_file else "address": str(scheduler)}
        client = Client(**where, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            None,
            "No Dask scheduler answers at {}",
            "Give the address that `dask scheduler` printed, such as tcp://127.0.0.1:8786.",
            scheduler,
        ) from error
    with client:
        yield client


class ClusterExecutor(Executor):
    """Its `map` uploads the function once, however many items there are: a function may hold large arrays."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def map(self, fn: Callable[..., Any], *iterables: Iterable[Any], **_: Any) -> Iterator[Any]:
        """Dask cannot recompute uploaded data, and drops spare copies of it, so a lost worker can take the only one."""
        items, results = dict(enumerate(zip(*iterables, strict=False))), dict[int, Any]()
        for _attempt in range(_UPLOADS):
            with suppress(*_losses()):
                self._run(fn, {index: item for index, item in items.items() if index not in results}, results)
            if len(results) == len(items):
                return (results[index] for index in items)
        raise InputError(
            None,
            f"The cluster lost a worker {_UPLOADS:d} times over",
            "Give its workers more memory, or leave out --scheduler.",
        )

    def _run(self, fn: Callable[..., Any], items: dict[int, Any], results: dict[int, Any]) -> None:
        """Adds to `results` all that can be had from one upload."""
        client = self._client
        client.wait_for_workers(1)
        workers = list(client.nthreads())[: len(items)]
        (shared,) = client.scatter([fn], workers=workers, broadcast=True, hash=False)
        futures = {index: client.submit(call, shared, *item, pure=False) for index, item in items.items()}
        for index, future in futures.items():
            with suppress(*_losses()):
                results[index] = future.result()


def _losses() -> tuple[type[BaseException], ...]:
    """What Dask raises for work whose worker or data are gone."""
    return CancelledError, KilledWorker, OSError


@contextmanager
def cluster_executor(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    with connect(scheduler) as client:
        yield ClusterExecutor(client)
