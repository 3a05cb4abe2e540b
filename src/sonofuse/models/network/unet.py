"""A 2D U-Net, run by matrix products alone. Feature maps are ordered (y, x, channel)."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Maps = TypeVar("Maps", bound=Any)

WIDTHS = (16, 32, 48, 72, 104)
"""The channels at each level, each half the size of the last."""
INPUTS = 2
"""The grey value, and whether it is known."""


def layer_shapes(classes: int) -> list[tuple[int, int, int]]:
    """The kernel's side, and the channels in and out, of each layer in the order in which they run."""
    shapes = [(3, INPUTS, WIDTHS[0])]
    for finer, width in pairwise(WIDTHS):
        shapes += [(3, finer, width), (3, width, width)]
    for coarser, width in pairwise(WIDTHS[:0:-1]):
        shapes += [(3, coarser, width), (3, width, width)]
    return [*shapes, (1, WIDTHS[1], classes)]


def forward(
    x: Maps,
    layers: Iterable[Callable[[Maps], Maps]],
    halve: Callable[[Maps], Maps],
    double: Callable[[Maps], Maps],
) -> Maps:
    """The wiring, which training shares. It gives each class's score at half the input's size."""
    following = iter(layers)
    x, skipped = next(following)(x), []
    for _ in WIDTHS[1:]:
        x = next(following)(halve(x))
        skipped.append(x := next(following)(x))
    for skip in skipped[-2::-1]:
        x = double(next(following)(x)) + skip
        x = next(following)(x)
    return next(following)(x)


@dataclass(frozen=True, eq=False)
class UNet:
    layers: tuple[np.ndarray, ...]
    """Float32 matrices from a window's (y, x, channel) to the channels out, with the biases in the last row."""

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """Each class's log-odds, up to a constant: (y, x, class)."""
        return forward(inputs, (partial(_convolve, layer) for layer in self.layers), _halve, _double)


def _convolve(layer: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Only the last layer looks at one pixel alone, and it has no rectifier."""
    if len(layer) == x.shape[2] + 1:
        return x @ layer[:-1] + layer[-1]
    windows = sliding_window_view(np.pad(x, ((1, 1), (1, 1), (0, 0))), (3, 3, x.shape[2]))
    return np.maximum(windows.reshape(-1, len(layer) - 1) @ layer[:-1] + layer[-1], 0).reshape(
        *x.shape[:2], -1
    )


def _halve(x: np.ndarray) -> np.ndarray:
    return np.maximum.reduce([x[row::2, column::2] for row in (0, 1) for column in (0, 1)])


def _double(x: np.ndarray) -> np.ndarray:
    return x.repeat(2, axis=0).repeat(2, axis=1)
