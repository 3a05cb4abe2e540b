"""Putting a whole image on a new grid: which grid, in which type, and what fills the rest."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sonofuse.core.grid import Grid, thinning
from sonofuse.core.image import Image
from sonofuse.core.labels import looks_like_labels
from sonofuse.core.transforms import PointMap
from sonofuse.filters.morphology import dilate
from sonofuse.filters.resample import resample

_MANY_LEVELS = 64  # with fewer, rounding would show


def background_of(volume: np.ndarray) -> float:
    """0, or the darkest value that is not rare where there are negative ones, as in a CT."""
    if volume.dtype.kind in "ub":
        return 0.0
    return min(float(np.percentile(_some(volume), 0.5, method="lower")), 0.0)


def regridded(image: Image, grid: Grid, transform: PointMap | None = None) -> np.ndarray:
    """By linear interpolation, padded with its background. Whole numbers stay whole, which halves a file."""
    volume = image.volume
    return resample(
        volume, image.grid, grid, transform, outside=background_of(volume), dtype=_whole_type(volume)
    )


def shown_points(image: Image) -> np.ndarray:
    """Points a few voxels apart, over all that is not background and a little beyond."""
    coarse = image.grid.with_step(3 * image.grid.step.max())
    shown = dilate(resample(image.volume, image.grid, coarse, nearest=True) != background_of(image.volume))
    return coarse.points(shown) if shown.any() else image.grid.corners


def covering(points: np.ndarray, along: Grid, step: ArrayLike) -> Grid:
    """A grid around some points, on the lattice of `along` if the step is the same, with square axes and its slices."""
    axes, triangle = np.linalg.qr(along.direction)
    axes *= np.sign(np.diag(triangle))
    places = np.clip((points - along.origin) @ axes / step, -1e9, 1e9)
    low, high = np.floor(places.min(axis=0) + 1e-6), np.ceil(places.max(axis=0) - 1e-6)
    return Grid(
        tuple(high - low + 1), tuple(np.broadcast_to(step, 3)), along.origin + axes @ (low * step), axes
    )


def without_shear(image: Image) -> Image:
    """On a wider grid with the same slices."""
    grid = image.grid
    square = covering(grid.corners, grid, np.abs(np.diag(np.linalg.qr(grid.affine[:3, :3])[1])))
    if image.segments or looks_like_labels(image.volume):
        volume = resample(image.volume, grid, square, nearest=True)
    else:
        volume = regridded(image, square).astype(image.volume.dtype, copy=False)
    return replace(image, volume=volume, grid=square, field_of_view=None)


def _whole_type(volume: np.ndarray) -> np.dtype:
    """The volume's own; int16 for floats that are whole numbers; or else float32."""
    if volume.dtype.kind in "iu":
        return volume.dtype
    some = _some(volume)
    is_whole = some.dtype.kind == "f" and np.array_equal(some, np.rint(some)) and np.ptp(some) > _MANY_LEVELS
    return np.dtype(np.int16 if is_whole and max(-volume.min(), volume.max()) < 2**15 else np.float32)


def _some(volume: np.ndarray) -> np.ndarray:
    return volume[thinning(volume.shape, 100)]
