"""A representation: the channels of one image that a method compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.lanes import lane, put, quad
from sonofuse.core.parallel import inline, kernel
from sonofuse.filters.resample import within

_BLOCK = 256  # points


@dataclass(frozen=True, eq=False)
class Features:
    values: np.ndarray
    """float32 (z, y, x, channel). They should continue smoothly a little way into the unknown."""
    known: np.ndarray
    grid: Grid

    @classmethod
    def from_channels(cls, channels: Sequence[np.ndarray], known: np.ndarray, grid: Grid) -> Features:
        return cls(np.stack(channels, axis=-1, dtype=np.float32), np.array(known, bool, order="C"), grid)

    def covers(self, points: np.ndarray) -> np.ndarray:
        return _covered(self.known.view(np.uint8), self.grid.to_index[:3], points)

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The channels at some points, (point, channel), and their slopes per voxel, (point, axis, channel)."""
        values = np.empty((len(points), self.values.shape[3]), np.float32)
        slopes = np.empty((len(points), 3, self.values.shape[3]), np.float32)
        _interpolate(self.values, self.grid.to_index[:3], points, values, slopes)
        return values, slopes

    def forces(self, slopes: np.ndarray, pulls: np.ndarray) -> np.ndarray:
        """The chain rule: from a gradient with respect to the channels to one with respect to the points."""
        return _chain(slopes, np.ascontiguousarray(pulls, np.float32), self.grid.to_index[:3])


@inline
def _index(to_index: np.ndarray, points: np.ndarray, row: int) -> tuple[float, float, float]:
    x, y, z, m = points[row, 0], points[row, 1], points[row, 2], to_index
    return (
        m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3],
        m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3],
        m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3],
    )


@kernel
def _covered(known: np.ndarray, to_index: np.ndarray, points: np.ndarray) -> np.ndarray:
    covered = np.empty(len(points), np.bool_)
    for row in range(len(points)):
        x, y, z = _index(to_index, points, row)
        covered[row] = within(known.shape, x, y, z) and known[int(z + 0.5), int(y + 0.5), int(x + 0.5)] > 0
    return covered


@inline
def _between(index: float, count: int) -> tuple[np.int32, np.int32, np.float32]:
    """The voxel before an index, the step to the one after, which is 0 beyond the border, and the share of that."""
    at, last = np.float32(index), np.float32(count - 1)
    inside = at if at > 0 else np.float32(0)
    low = np.int32(inside if inside < last else last)
    step = np.int32((at > 0) & (at < last))
    return low, step, (inside - np.float32(low)) * np.float32(step)


@kernel
def _interpolate(
    features: np.ndarray, to_index: np.ndarray, points: np.ndarray, values: np.ndarray, slopes: np.ndarray
) -> None:
    """Trilinear values with their exact slopes. Beyond the border they stay as they are.

    Where a block's points lie is worked out first, in a loop that vectorises, so that their fetches then overlap.
    """
    nz, ny, nx, channels = features.shape
    (xx, xy, xz, xt), (yx, yy, yz, yt), (zx, zy, zz, zt) = to_index[0], to_index[1], to_index[2]
    places, shares, flat = np.empty((4, _BLOCK), np.int32), np.empty((3, _BLOCK), np.float32), points.ravel()
    for first in range(0, len(points), _BLOCK):
        block = flat[3 * first : 3 * (first + _BLOCK)]
        for n in range(len(block) // 3):
            x, y, z = block[3 * n], block[3 * n + 1], block[3 * n + 2]
            i, across, shares[0, n] = _between(xx * x + xy * y + xz * z + xt, nx)
            j, down, shares[1, n] = _between(yx * x + yy * y + yz * z + yt, ny)
            k, deep, shares[2, n] = _between(zx * x + zy * y + zz * z + zt, nz)
            places[0, n], places[1, n] = ((k * ny + j) * nx + i) * channels, across * channels
            places[2, n], places[3, n] = down * nx * channels, deep * ny * nx * channels
        for c in range(0, channels, 4):
            for n in range(len(block) // 3):
                at, count, row, down, deep = (
                    places[0, n] + c,
                    channels - c,
                    first + n,
                    places[2, n],
                    places[3, n],
                )
                u, v, w = shares[0, n], shares[1, n], shares[2, n]
                a, b = quad(features, at, count), quad(features, at + down, count)
                e, f = quad(features, at + deep, count), quad(features, at + deep + down, count)
                at += places[1, n]
                da, db = quad(features, at, count) - a, quad(features, at + down, count) - b
                de, df = quad(features, at + deep, count) - e, quad(features, at + deep + down, count) - f
                a, b, e, f = a + u * da, b + u * db, e + u * de, f + u * df
                near, far = a + v * (b - a), e + v * (f - e)
                near_slope, far_slope = da + v * (db - da), de + v * (df - de)
                put(values, row * channels + c, count, near + w * (far - near))
                put(slopes, 3 * row * channels + c, count, near_slope + w * (far_slope - near_slope))
                put(slopes, (3 * row + 1) * channels + c, count, (b - a) + w * ((f - e) - (b - a)))
                put(slopes, (3 * row + 2) * channels + c, count, far - near)


@kernel
def _chain(slopes: np.ndarray, pulls: np.ndarray, to_index: np.ndarray) -> np.ndarray:
    forces, channels = np.empty((len(pulls), 3)), pulls.shape[1]
    along_x, along_y, along_z = quad(to_index, 0, 3), quad(to_index, 4, 3), quad(to_index, 8, 3)
    for row in range(len(pulls)):
        x = y = z = quad(pulls, 0, 0)
        for c in range(0, channels, 4):
            pull, at = quad(pulls, row * channels + c, channels - c), 3 * row * channels + c
            x = x + pull * quad(slopes, at, channels - c)
            y = y + pull * quad(slopes, at + channels, channels - c)
            z = z + pull * quad(slopes, at + 2 * channels, channels - c)
        put(forces, 3 * row, 3, _sum(x) * along_x + _sum(y) * along_y + _sum(z) * along_z)
    return forces


@inline
def _sum(values: Any) -> float:
    return (lane(values, 0) + lane(values, 2)) + (lane(values, 1) + lane(values, 3))
