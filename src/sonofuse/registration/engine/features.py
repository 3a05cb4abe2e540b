"""A representation: the channels of one image that a method compares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.lanes import put, quad
from sonofuse.core.parallel import inline, kernel
from sonofuse.filters.resample import neighbours, within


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
        return _chain(slopes, pulls, self.grid.to_index[:3])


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
def _between(index: float, count: int) -> tuple[np.int64, np.int64, np.float32]:
    """The voxel before an index, the step to the one after, which is 0 beyond the border, and the share of that."""
    low, high, share = neighbours(index, count)
    return np.int64(low), np.int64(high - low) * (index > 0), share


@kernel
def _interpolate(
    features: np.ndarray, to_index: np.ndarray, points: np.ndarray, values: np.ndarray, slopes: np.ndarray
) -> None:
    """Trilinear values with their exact slopes. Beyond the border they stay as they are."""
    nz, ny, nx, channels = features.shape
    for row in range(len(points)):
        x, y, z = _index(to_index, points, row)
        (i, across, u), (j, down, v), (k, deep, w) = _between(x, nx), _between(y, ny), _between(z, nz)
        across, down, deep = across * channels, down * nx * channels, deep * ny * nx * channels
        for c in range(0, channels, 4):
            at, count = ((k * ny + j) * nx + i) * channels + c, channels - c
            a, b = quad(features, at, count), quad(features, at + down, count)
            e, f = quad(features, at + deep, count), quad(features, at + deep + down, count)
            at += across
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
    forces = np.empty((len(pulls), 3))
    for row in range(len(pulls)):
        x = y = z = np.float32(0)
        for c in range(pulls.shape[1]):
            x += slopes[row, 0, c] * pulls[row, c]
            y += slopes[row, 1, c] * pulls[row, c]
            z += slopes[row, 2, c] * pulls[row, c]
        for axis in range(3):
            forces[row, axis] = x * to_index[0, axis] + y * to_index[1, axis] + z * to_index[2, axis]
    return forces
