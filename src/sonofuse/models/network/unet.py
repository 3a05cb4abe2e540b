"""A U-Net, run by matrix products alone. Feature maps are ordered (z, y, x, channel).

It works on cells of two voxels a side, and answers for each voxel of a cell. A 2D image is one cell thick.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sonofuse.core.parallel import in_chunks

Maps = TypeVar("Maps", bound=Any)

WIDTHS = (32, 48, 80, 96)
"""The channels at each level, each half the size of the last."""
INPUTS = 2
"""The grey value, and whether it is known."""
PLACE, SIZE, SPREAD, PRESENCE, LABELS = slice(3), 3, 4, 5, slice(6, None)
"""A cell's outputs: where it lies in the organ's frame, in organ sizes; the logarithms of the organ's size and of
that place's likely error; the log-odds that the image shows the organ; and each voxel's score for each class."""

_SLAB = 6000  # cells whose windows fit in the cache


def layer_shapes(ndim: int, classes: int) -> list[tuple[int, int]]:
    """The rows and columns of each layer's weights, in the order in which they run."""
    channels = [(INPUTS * 2**ndim, WIDTHS[0])]
    for finer, width in (*pairwise(WIDTHS), *pairwise(WIDTHS[::-1])):
        channels += [(finer, width), (width, width)]
    return [*((3**ndim * ins, outs) for ins, outs in channels), (WIDTHS[0], LABELS.start + classes * 2**ndim)]


def features(
    x: Maps,
    layers: Iterable[Callable[[Maps], Maps]],
    halve: Callable[[Maps], Maps],
    double: Callable[[Maps], Maps],
) -> Maps:
    """The wiring up to the last layer, which training shares."""
    following = iter(layers)
    x, skipped = next(following)(x), []
    for _ in WIDTHS[1:]:
        skipped.append(x)
        x = next(following)(halve(x))
        x = next(following)(x)
    for skip in skipped[::-1]:
        x = double(next(following)(x)) + skip
        x = next(following)(x)
    return x


def to_cells(voxels: np.ndarray) -> np.ndarray:
    """From (z, y, x, channel) to cells, whose channels are those of each of their voxels."""
    blocks = _in_blocks(voxels).transpose(0, 2, 4, 6, 1, 3, 5)
    return blocks.reshape(*blocks.shape[:3], -1)


def to_voxels(cells: np.ndarray) -> np.ndarray:
    """The reverse, but with the channels first."""
    z, y, x, _ = cells.shape
    depth = min(z, 2)
    return (
        cells.reshape(z, y, x, -1, depth, 2, 2)
        .transpose(3, 0, 4, 1, 5, 2, 6)
        .reshape(-1, depth * z, 2 * y, 2 * x)
    )


@dataclass(frozen=True, eq=False)
class UNet:
    layers: tuple[np.ndarray, ...]
    """Float32 matrices from a window's (z, y, x, channel) to the channels out, with the biases in the last row."""

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """For each cell of one image."""
        *hidden, last = self.layers
        x = features(to_cells(inputs), (partial(convolve, layer) for layer in hidden), _halve, _double)
        return (x.reshape(-1, x.shape[3]) @ last[:-1] + last[-1]).reshape(*x.shape[:3], -1)


def convolve(layer: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """A rectified layer. Each slice's windows are laid out once, and serve the slices on both sides too."""
    nz, ny, nx, channels = maps.shape
    planes = layer[:-1].reshape(-1, 9 * channels, layer.shape[1])
    rim = len(planes) // 2
    padded = np.zeros((nz + 2 * rim, ny + 2, nx + 2, channels), layer.dtype)
    padded[rim : rim + nz, 1:-1, 1:-1] = maps
    windows = sliding_window_view(padded, (1, 3, 3, channels))
    out = np.empty((nz, ny * nx, layer.shape[1]), layer.dtype)

    def slab(start: int, stop: int) -> None:
        rows, total = windows[start : stop + 2 * rim].reshape(-1, 9 * channels), layer[-1]
        for offset, weights in enumerate(planes):
            total = total + rows[offset * ny * nx :][: (stop - start) * ny * nx] @ weights
        np.maximum(total, 0, out=out[start:stop].reshape(total.shape))

    in_chunks(slab, nz, chunks=2 * (1 + nz * ny * nx // (2 * _SLAB)))
    return out.reshape(nz, ny, nx, -1)


def _halve(x: np.ndarray) -> np.ndarray:
    x = _in_blocks(x)
    for axis in 1, 2, 3:
        x = reduce(np.maximum, np.moveaxis(x, axis, 0))
    return x


def _double(x: np.ndarray) -> np.ndarray:
    return x.repeat(2, axis=2).repeat(2, axis=1).repeat(min(len(x), 2), axis=0)


def _in_blocks(x: np.ndarray) -> np.ndarray:
    nz, ny, nx, channels = x.shape
    return x.reshape(-1, min(nz, 2), ny // 2, 2, nx // 2, 2, channels)
