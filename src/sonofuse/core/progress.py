"""How long work reports what it is doing."""

from collections.abc import Callable

type Progress = Callable[[str, float], None]
"""Called with the name of the current step and the share of the whole job that is done, from 0 to 1."""


def silent(step: str, done: float) -> None:
    """Report nothing."""


def part(progress: Progress, start: float, stop: float) -> Progress:
    """The callback for a piece of work that spans `start` to `stop` of the whole."""
    return lambda step, done: progress(step, start + done * (stop - start))


on_compile: list[Callable[[], None]] = []
"""Called when a kernel is not in the cache and must be compiled, which takes seconds."""
