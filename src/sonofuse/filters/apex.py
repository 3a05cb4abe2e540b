"""Where the probe is, from the outline of the field of view."""

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.filters.morphology import erode
from sonofuse.filters.resample import sample, shrink
from sonofuse.filters.smooth import gaussian

_CLEAR_SECTOR = {2: 0.4, 3: 0.6}  # the share of the outline that an apex must explain
_FAR = 30.0  # an apex this many image widths away gives parallel beams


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
    points, normals = (points - centre).astype(np.float32), normals.astype(np.float32)
    for ticks, tolerance in (21 if grid.ndim == 2 else 11, 0.3), (5, 0.25), (5, 0.2), (5, 0.2), (5, 0.2):
        lattice = np.linspace(-reach, reach, ticks)[np.indices((ticks,) * grid.ndim).reshape(grid.ndim, -1).T]
        offsets = (apex - centre + lattice @ grid.direction.T[: grid.ndim]).astype(np.float32)
        distances = (points**2).sum(1) - 2 * offsets @ points.T + (offsets**2).sum(1)[:, None]
        cosine = ((points * normals).sum(1) - offsets @ normals.T) / np.sqrt(np.maximum(distances, 1e-9))
        cosine = cosine.clip(-1, 1)  # rounding, where a candidate lies on the outline
        misfit = np.where(cosine > 0.7, 1 - cosine**2, cosine**2)
        scores = np.exp(-misfit / (2 * tolerance**2)).mean(1)
        if down is not None:
            scores *= -offsets @ down > 0.95 * np.linalg.norm(offsets, axis=1)
        apex, reach = centre + offsets[scores.argmax()], 2 * reach / (ticks - 1)
    return apex, float(scores.max())
