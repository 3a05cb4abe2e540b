"""Parts of a result that are costly and often not needed."""

from collections.abc import Callable
from functools import cached_property
from typing import Any


class Lazy[Value]:
    """A value that is computed once, when first asked for. A copy or a pickle holds the value alone."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute = compute

    @staticmethod
    def ready(value: Value) -> Lazy[Value]:
        return Lazy(lambda: value)

    @cached_property
    def value(self) -> Value:
        return self._compute()

    def __getstate__(self) -> dict[str, Any]:
        return {"value": self.value}
