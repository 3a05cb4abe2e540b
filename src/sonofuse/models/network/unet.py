"""A U-Net, run by matrix products alone. Feature maps are ordered (z, y, x, channel).

It works on cells of two voxels a side, and answers for each voxel of a cell. A 2D image is one cell thick.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from sonofuse.models.network.convolution import Convolution

WIDTHS = (32, 48, 80, 96)
"""The channels at each level, each half the size of the last."""
INPUTS = 2
"""The grey value, and whether it is known."""
PLACE, SIZE, SPREAD, PRESENCE, LABELS = slice(3), 3, 4, 5, slice(6, None)
"""A cell's outputs: where it lies in the organ's frame, in organ sizes; the logarithms of the organ's size and of
that place's likely error; the log-odds that the image shows the organ; and each voxel's score for each class."""


def layer_shapes(ndim: int, classes: int) -> list[tuple[int, int]]:
    """The rows and columns of each layer's weights, in the order in which they run."""
    channels = [(INPUTS * 2**ndim, WIDTHS[0])]
    for finer, width in (*pairwise(WIDTHS), *pairwise(WIDTHS[::-1])):
        channels += [(finer, width), (width, width)]
    return [*((3**ndim * ins, outs) for ins, outs in channels), (WIDTHS[0], LABELS.start + classes * 2**ndim)]


def features[Maps: Any](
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
    parts = np.ascontiguousarray(cells.reshape(z * y * x, -1).T).reshape(-1, depth, 2, 2, z, y, x)
    voxels = np.empty((len(parts), depth * z, 2 * y, 2 * x), cells.dtype)
    for k, j, i in np.ndindex(depth, 2, 2):
        voxels[:, k::depth, j::2, i::2] = parts[:, k, j, i]
    return voxels


@dataclass(frozen=True, eq=False)
class UNet:
    layers: tuple[np.ndarray, ...]
    """Float32 matrices from a window's (z, y, x, channel) to the channels out, with the biases in the last row."""

    @cached_property
    def _convolutions(self) -> list[Convolution]:
        ndim = 3 if len(self.layers[0]) > 27 * INPUTS * 8 else 2
        return [Convolution.from_layer(layer, ndim) for layer in self.layers[:-1]]

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """For each cell of one image."""
        x, last = features(to_cells(inputs), self._convolutions, _halve, _double), self.layers[-1]
        return (x.reshape(-1, x.shape[3]) @ last[:-1] + last[-1]).reshape(*x.shape[:3], -1)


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
