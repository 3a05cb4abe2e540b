"""Smooth random fields: textures, gains and deformations."""

import numpy as np

from sonofuse.core.bspline import BSpline
from sonofuse.core.grid import Grid
from sonofuse.filters.resample import resample


def smooth_noise(grid: Grid, scale: float, rng: np.random.Generator) -> np.ndarray:
    """Noise of about unit variance whose features are about `scale` across."""
    coarse = grid.with_step(np.maximum(scale, grid.step))
    return resample(1.7 * rng.standard_normal(coarse.shape, np.float32), coarse, grid, outside=None)


def random_warp(centre: np.ndarray, scale: float, amount: float, rng: np.random.Generator) -> BSpline:
    """A deformation of the 400 mm around a point, by `amount` mm on average, over distances of `scale`."""
    count = int(400 / scale) + 4
    knots = Grid((count,) * 3, (scale,) * 3, centre - scale * (count - 1) / 2)
    return BSpline(knots, rng.normal(0, 1.9 * amount, (*knots.shape, 3)))
