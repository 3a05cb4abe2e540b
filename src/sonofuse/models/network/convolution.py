"""A rectified convolution three cells wide, by Winograd's F(2, 3) (Lavin and Gray, 2016).

Along each axis, four products give two outputs where six would. In 3D that leaves three tenths of the work.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from sonofuse.core.parallel import in_chunks

_OF_WEIGHTS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_OF_PRODUCTS = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])
_SLAB = 2048  # cells, whose products fit in the cache


@dataclass(frozen=True, eq=False)
class Convolution:
    weights: np.ndarray
    """A matrix from the channels in to the channels out, for each of a tile's products."""
    biases: np.ndarray
    gather: np.ndarray
    """From a tile's products to its outputs."""

    @classmethod
    def from_layer(cls, layer: np.ndarray, ndim: int) -> Convolution:
        """`layer` leads from a window's (z, y, x, channel) to the channels out, and its last row is the biases."""
        spread, gather = (
            reduce(np.kron, [part] * ndim).astype(layer.dtype) for part in (_OF_WEIGHTS, _OF_PRODUCTS)
        )
        weights = spread @ layer[:-1].reshape(3**ndim, -1)
        return cls(weights.reshape(4**ndim, -1, layer.shape[1]), layer[-1], gather)

    def __call__(self, maps: np.ndarray) -> np.ndarray:
        """Maps are ordered (z, y, x, channel). In 2D they are one cell thick."""
        (nz, ny, nx, channels), depth = maps.shape, len(self.gather) // 4
        tz, ty, tx = -(-np.array([nz, ny, nx]) // (depth, 2, 2))
        rim = depth - 1
        padded = np.zeros((depth * tz + 2 * rim, 2 * ty + 2, 2 * tx + 2, channels), self.weights.dtype)
        padded[rim : rim + nz, 1 : 1 + ny, 1 : 1 + nx] = maps
        out = np.empty((tz, depth, ty, 2, tx, 2, len(self.biases)), self.weights.dtype)

        def slab(start: int, stop: int) -> None:
            tiles = padded[depth * start : depth * stop + 2 * rim]
            for axis in (-4, -3, -2)[1 - rim :]:
                tiles = _differences(tiles, axis)
            products = tiles.reshape(len(self.weights), -1, channels) @ self.weights
            sums = (self.gather @ products.reshape(len(products), -1)).reshape(
                depth, 2, 2, stop - start, ty, tx, -1
            )
            sums += self.biases
            np.maximum(sums.transpose(3, 0, 4, 1, 5, 2, 6), 0, out=out[start:stop])

        in_chunks(slab, tz, chunks=max(2, nz * ny * nx // _SLAB))
        return out.reshape(depth * tz, 2 * ty, 2 * tx, -1)[:nz, :ny, :nx]


def _differences(maps: np.ndarray, axis: int) -> np.ndarray:
    """Four for each tile along an axis. They make a new axis, just before (z, y, x, channel)."""
    lines = np.moveaxis(maps, axis, 0)
    a, b, c, d = (np.moveaxis(lines[first : first + len(lines) - 3 : 2], 0, axis) for first in range(4))
    out = np.empty((*a.shape[:-4], 4, *a.shape[-4:]), maps.dtype)
    parts = np.moveaxis(out, -5, 0)
    np.subtract(a, c, out=parts[0])
    np.add(b, c, out=parts[1])
    np.subtract(c, b, out=parts[2])
    np.subtract(b, d, out=parts[3])
    return out
