"""Images laid out along the probe's beams."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.parallel import in_chunks, kernel
from sonofuse.filters.morphology import dilate
from sonofuse.filters.resample import trilinear, within

CHUNK = 40_000
"""Voxels whose temporaries stay in the processor's cache."""
_COUNTS = {2: (64, 1, 56), 3: (48, 32, 32)}  # depths, and beams each way


@dataclass(frozen=True, eq=False)
class Beams:
    """A fan of beams through the voxels of a mask. Its arrays are ordered (depth, elevation, azimuth)."""

    grid: Grid
    known: bool
    """False for a volume whose outline does not tell where the probe is."""
    mask: np.ndarray
    """The cone and a voxel around it, from which its rim is interpolated."""
    places: np.ndarray
    """Where each cell of the fan lies in the grid, as rows of x, y and z indices."""
    cells: np.ndarray
    """Where each voxel of the mask lies in the fan."""

    @classmethod
    def through(cls, inside: np.ndarray, grid: Grid, apex: np.ndarray, known: bool) -> Beams:
        mask = dilate(inside)
        indices = np.array(np.nonzero(mask), np.float32)
        centre = grid.to_points(indices.mean(1, dtype=float)[::-1])
        axis = (centre - apex) / max(np.linalg.norm(centre - apex), 1e-9)
        others = grid.direction.T[2:] if grid.ndim == 2 else grid.direction.T
        across = np.cross(others[abs(others @ axis).argmin()], axis)
        across /= max(np.linalg.norm(across), 1e-9)
        frame = np.array([across, np.cross(axis, across), axis])

        to_frame = (frame @ grid.affine[:3, 2::-1]).astype(np.float32)
        offset = (frame @ (grid.origin - apex)).astype(np.float32)

        def to_polar(start: int, stop: int) -> np.ndarray:
            u, v, w = to_frame @ indices[:, start:stop] + offset[:, None]
            aside = u * u + w * w
            return np.array([np.arctan2(u, w), np.arctan2(v, np.sqrt(aside)), np.sqrt(aside + v * v)])

        polar = np.hstack(in_chunks(to_polar, indices.shape[1], chunks=indices.shape[1] // CHUNK))
        counts = np.array(_COUNTS[grid.ndim][::-1])
        low, high = np.quantile(polar[:, :: 1 + polar.shape[1] // 5000], (0.001, 0.999), axis=1)
        steps = np.maximum((high - low) / np.maximum(counts - 1, 1), 1e-9)
        polar -= low[:, None].astype(np.float32)
        polar /= steps[:, None].astype(np.float32)
        azimuth, elevation, depth = (low + np.indices(_COUNTS[grid.ndim]).reshape(3, -1)[::-1].T * steps).T
        rays = np.cos(elevation) * np.sin(azimuth), np.sin(elevation), np.cos(elevation) * np.cos(azimuth)
        to_grid = np.linalg.solve(grid.affine[:3, :3], frame.T)
        places = np.einsum("ij,jn->in", to_grid, depth * rays) + grid.to_indices(apex)[:, None]
        return cls(grid, known, mask, places.astype(np.float32, order="C"), polar)

    @property
    def shape(self) -> tuple[int, ...]:
        return _COUNTS[self.grid.ndim]

    def along(self, volume: np.ndarray) -> np.ndarray:
        """A volume of the grid, on the fan."""
        return _interpolate(volume.astype(np.float32), self.places, False).reshape(self.shape)

    def back(self, fans: Iterable[np.ndarray], chosen: slice | np.ndarray) -> list[np.ndarray]:
        """Arrays of the fan, at some of the mask's voxels."""
        cells = np.ascontiguousarray(self.cells[:, chosen])
        return [_interpolate(np.asarray(fan, np.float32), cells, True) for fan in fans]


@kernel
def _interpolate(volume: np.ndarray, indices: np.ndarray, extend: bool) -> np.ndarray:
    """`sample` at indices that are already known. Outside, the border goes on if `extend`, or else is 0."""
    out = np.zeros(indices.shape[1], np.float32)
    for i in range(len(out)):
        x, y, z = indices[0, i], indices[1, i], indices[2, i]
        if extend or within(volume.shape, x, y, z):
            out[i] = trilinear(volume, x, y, z)
    return out
