"""Results on standard output; messages and progress on standard error."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

lazy from rich import console, progress

from sonofuse.core.progress import Progress, on_compile


def show(result: object) -> None:
    _print(result, sys.stdout)


def say(message: str) -> None:
    _print(message, sys.stderr)


def _print(text: object, stream: TextIO) -> None:
    """A reader that has had enough, such as `head`, stops neither the work nor its exit status."""
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A progress callback that draws a bar on a terminal, and elsewhere names each step once."""
    if not sys.stderr.isatty():
        seen = set()

        def log(step: str, done: float) -> None:
            if step not in seen:
                seen.add(step)
                say(f"[{done:4.0%}] {step}")

        yield log
        return
    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    label = progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(
        *columns, label, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda step, done: bar.update(task, description=step, completed=done)


@contextmanager
def announce_compiling() -> Iterator[None]:
    """Explain the wait, once, if a kernel is not in Numba's cache."""

    def announce() -> None:
        on_compile.clear()
        say("Compiling for this machine. Only the first run of a command waits for this.")

    on_compile.append(announce)
    try:
        yield
    finally:
        on_compile.clear()
