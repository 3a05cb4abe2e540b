"""Parts of a result that are costly and often not needed."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Lazy(Generic[Value]):
    """A value that is computed once, when first asked for. A copy or a pickle holds the value alone."""

    def __init__(self, compute: Callable[[], Value]) -> None:
        self._compute = compute

    @staticmethod
    def ready(value: Value) -> "Lazy[Value]":
        return Lazy(lambda: value)

    @property
    def value(self) -> Value:  # not a `cached_property`, whose one lock in Python 3.11 makes threads queue
        if not hasattr(self, "_value"):
            self._value = self._compute()
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_value": self.value}
