"""A representation: the channels of one image that a method compares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.parallel import kernel
from sonofuse.filters.resample import neighbours, sample


@dataclass(frozen=True, eq=False)
class Features:
    values: np.ndarray
    """float32 (z, y, x, channel). They should continue smoothly a little way into the unknown."""
    known: np.ndarray
    grid: Grid

    @classmethod
    def from_channels(cls, channels: Sequence[np.ndarray], known: np.ndarray, grid: Grid) -> Features:
        return cls(np.stack(channels, axis=-1, dtype=np.float32), known, grid)

    def covers(self, points: np.ndarray) -> np.ndarray:
        return sample(self.known, self.grid, points) > 0.5

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The channels at some points, (point, channel), and their slopes per voxel, (point, axis, channel)."""
        values = np.empty((len(points), self.values.shape[3]), np.float32)
        slopes = np.empty((len(points), 3, self.values.shape[3]), np.float32)
        _interpolate(self.values, self.grid.to_index[:3], points, values, slopes)
        return values, slopes

    def forces(self, slopes: np.ndarray, pulls: np.ndarray) -> np.ndarray:
        """The chain rule: from a gradient with respect to the channels to one with respect to the points."""
        return _chain(slopes, pulls, self.grid.to_index[:3])


@kernel
def _interpolate(
    features: np.ndarray, to_index: np.ndarray, points: np.ndarray, values: np.ndarray, slopes: np.ndarray
) -> None:
    """Trilinear values with their exact slopes. Beyond the border they stay as they are."""
    nz, ny, nx, channels = features.shape
    (xx, xy, xz, xt), (yx, yy, yz, yt), (zx, zy, zz, zt) = to_index[0], to_index[1], to_index[2]
    for row in range(len(points)):
        px, py, pz = points[row, 0], points[row, 1], points[row, 2]
        x, y, z = (
            xx * px + xy * py + xz * pz + xt,
            yx * px + yy * py + yz * pz + yt,
            zx * px + zy * py + zz * pz + zt,
        )
        (x0, x1, u), (y0, y1, v), (z0, z1, w) = neighbours(x, nx), neighbours(y, ny), neighbours(z, nz)
        x1, y1, z1 = x1 if x > 0 else x0, y1 if y > 0 else y0, z1 if z > 0 else z0
        for c in range(channels):
            a, b, e, f = (
                features[z0, y0, x0, c],
                features[z0, y1, x0, c],
                features[z1, y0, x0, c],
                features[z1, y1, x0, c],
            )
            da, db = features[z0, y0, x1, c] - a, features[z0, y1, x1, c] - b
            de, df = features[z1, y0, x1, c] - e, features[z1, y1, x1, c] - f
            a, b, e, f = a + u * da, b + u * db, e + u * de, f + u * df
            near, far = a + v * (b - a), e + v * (f - e)
            near_slope, far_slope = da + v * (db - da), de + v * (df - de)
            values[row, c] = near + w * (far - near)
            slopes[row, 0, c] = near_slope + w * (far_slope - near_slope)
            slopes[row, 1, c] = (b - a) + w * ((f - e) - (b - a))
            slopes[row, 2, c] = far - near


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
