"""Where the probe is, and images laid out along its beams."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.parallel import kernel
from sonofuse.filters.field_of_view import dilate, erode
from sonofuse.filters.resample import sample, shrink, trilinear, within
from sonofuse.filters.smooth import gaussian

_CLEAR_SECTOR = {2: 0.4, 3: 0.6}  # the share of the outline that an apex must explain
_COUNTS = {2: (64, 1, 56), 3: (48, 32, 32)}  # depths, and beams each way
_FAR = 30.0  # an apex this many image widths away gives parallel beams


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
    def through(cls, inside: np.ndarray, grid: Grid, apex: np.ndarray, known: bool) -> "Beams":
        mask = dilate(inside)
        indices = np.array(
            [np.broadcast_to(i, mask.shape)[mask] for i in np.indices(mask.shape, np.float32, True)]
        )
        centre = grid.to_points(indices.mean(1, dtype=float)[::-1])
        axis = (centre - apex) / max(np.linalg.norm(centre - apex), 1e-9)
        others = grid.direction.T[2:] if grid.ndim == 2 else grid.direction.T
        across = np.cross(others[abs(others @ axis).argmin()], axis)
        across /= max(np.linalg.norm(across), 1e-9)
        frame = np.array([across, np.cross(axis, across), axis])

        to_frame = (frame @ grid.affine[:3, 2::-1]).astype(np.float32)
        offset = (frame @ (grid.origin - apex)).astype(np.float32)
        u, v, w = np.einsum("ij,jn->in", to_frame, indices) + offset[:, None]
        polar = np.array([np.arctan2(u, w), np.arctan2(v, np.hypot(u, w)), np.sqrt(u * u + v * v + w * w)])
        counts = np.array(_COUNTS[grid.ndim][::-1])
        low, high = np.quantile(polar[:, :: 1 + len(u) // 5000], (0.001, 0.999), axis=1)
        steps = np.maximum((high - low) / np.maximum(counts - 1, 1), 1e-9)
        cells = (polar - low[:, None].astype(np.float32)) / steps[:, None].astype(np.float32)
        azimuth, elevation, depth = (low + np.indices(_COUNTS[grid.ndim]).reshape(3, -1)[::-1].T * steps).T
        rays = np.cos(elevation) * np.sin(azimuth), np.sin(elevation), np.cos(elevation) * np.cos(azimuth)
        to_grid = np.linalg.solve(grid.affine[:3, :3], frame.T)
        places = np.einsum("ij,jn->in", to_grid, depth * rays) + grid.to_indices(apex)[:, None]
        return cls(grid, known, mask, places.astype(np.float32, order="C"), cells)

    @property
    def shape(self) -> tuple[int, ...]:
        return _COUNTS[self.grid.ndim]

    def along(self, volume: np.ndarray) -> np.ndarray:
        """A volume of the grid, on the fan."""
        return _interpolate(volume.astype(np.float32), self.places, False).reshape(self.shape)

    def back(self, fan: np.ndarray) -> np.ndarray:
        """An array of the fan, at the voxels of the mask."""
        return _interpolate(fan.astype(np.float32), self.cells, True)


@kernel
def _interpolate(volume: np.ndarray, indices: np.ndarray, extend: bool) -> np.ndarray:
    """`sample` at indices that are already known. Outside, the border goes on if `extend`, or else is 0."""
    out = np.zeros(indices.shape[1], np.float32)
    for i in range(len(out)):
        x, y, z = indices[0, i], indices[1, i], indices[2, i]
        if extend or within(volume.shape, x, y, z):
            out[i] = trilinear(volume, x, y, z)
    return out


def find_apex(cone: np.ndarray, grid: Grid) -> tuple[np.ndarray, bool]:
    """The point from which the cone's sides spread and about which its far end curves, and if it is known.

    Where the outline is no clear sector, a 2D image is taken to be scanned from the top, as screens show it.
    """
    width = float(np.linalg.norm(np.ptp(grid.corners, axis=0)))
    down = grid.direction[:, grid.ndim - 1]
    points, normals = _outline(*shrink(cone, grid, width / (150 if grid.ndim == 2 else 70)))
    if len(points) >= 20:
        apex, score = _search(points, normals, grid, None)
        if grid.ndim == 2 and (upright := _search(points, normals, grid, down))[1] > score - 0.15:
            apex, score = upright
        if score > _CLEAR_SECTOR[grid.ndim]:
            return apex, True
    return grid.centre - _FAR * width * down, grid.ndim == 2


def _outline(fill: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """A few hundred points on the cone's surface, with their outward normals."""
    smooth = gaussian(fill, 1.5)
    inside = smooth > 0.5
    rim = np.argwhere(inside & ~erode(inside))
    points = grid.to_points(rim[np.random.default_rng(0).permutation(len(rim))[:200], ::-1])
    axes = (grid.direction * grid.step).T[: grid.ndim]
    slopes = [
        sample(smooth, grid, points - a, np.nan) - sample(smooth, grid, points + a, np.nan) for a in axes
    ]
    normals = np.transpose(slopes) @ (axes / grid.step[: grid.ndim, None] ** 2)
    lengths = np.linalg.norm(normals, axis=1)
    return points[lengths > 0], normals[lengths > 0] / lengths[lengths > 0, None]


def _search(
    points: np.ndarray, normals: np.ndarray, grid: Grid, down: np.ndarray | None
) -> tuple[np.ndarray, float]:
    """Ever finer lattices of candidates. From the apex, every normal is across or along the beam."""
    centre = apex = points.mean(0)
    reach = 2 * np.linalg.norm(points - centre, axis=1).max()
    points = points - centre
    for ticks, tolerance in (21 if grid.ndim == 2 else 11, 0.3), (5, 0.25), (5, 0.2), (5, 0.2), (5, 0.2):
        lattice = np.array(list(product(np.linspace(-reach, reach, ticks), repeat=grid.ndim)))
        offsets = apex - centre + lattice @ grid.direction.T[: grid.ndim]
        distances = (points**2).sum(1) - 2 * offsets @ points.T + (offsets**2).sum(1)[:, None]
        cosine = ((points * normals).sum(1) - offsets @ normals.T) / np.sqrt(np.maximum(distances, 1e-9))
        misfit = np.where(cosine > 0.7, 1 - cosine**2, cosine**2).astype(np.float32)
        scores = np.exp(-misfit / (2 * tolerance**2)).mean(1)
        if down is not None:
            scores *= -offsets @ down > 0.95 * np.linalg.norm(offsets, axis=1)
        apex, reach = centre + offsets[scores.argmax()], 2 * reach / (ticks - 1)
    return apex, float(scores.max())
