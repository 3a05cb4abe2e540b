"""The two images at working resolution. Every length follows from the size of the echo's field of view."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sonofuse.core.grid import Grid, bounding_box, box_between
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.morphology import dilate, erode
from sonofuse.filters.resample import resample, sample, shrink
from sonofuse.filters.smooth import gaussian
from sonofuse.registration.methods.intensity.tuning import IntensityTuning

FINE, COARSE = range(2)


@dataclass(frozen=True, eq=False)
class View:
    """Brightness, and where it was measured. In a pyramid it runs from 0 to 1, and continues a little beyond."""

    volume: np.ndarray
    known: np.ndarray
    grid: Grid

    def covers(self, points: np.ndarray) -> np.ndarray:
        return sample(self.known, self.grid, points) > 0.5

    def on(self, grid: Grid) -> View:
        known = resample(self.known, self.grid, grid) > 0.5
        return View(resample(self.volume, self.grid, grid, outside=None), known, grid)


@dataclass(frozen=True, eq=False)
class Pyramids:
    echoes: tuple[View, ...]
    """One for each level, with cubic voxels."""
    scans: tuple[View, ...]
    size: float
    """The side of a cube as large as the echo's field of view, in mm."""
    reach: float
    """How far the search shifts the echo along each axis, in mm."""
    tuning: IntensityTuning

    @cached_property
    def probes(self) -> np.ndarray:
        """A few hundred points spread through the echo's field of view."""
        points = self.echoes[COARSE].grid.points(self.echoes[COARSE].known)
        return points[:: 1 + len(points) // 499]

    @classmethod
    def from_images(
        cls, echo: Image, scan: Image, start: Affine, scan_is_echo: bool, tuning: IntensityTuning
    ) -> Pyramids | None:
        """None if the scan holds nothing within reach of the echo."""
        cone = find_cone(echo)
        if not cone.any():
            return None
        size = float((np.count_nonzero(cone) * echo.grid.step.prod()) ** (1 / 3))
        steps = [factor * size / np.clip(size / tuning.finest_mm, *tuning.voxels) for factor in (1, 1.5)]
        box, reach = bounding_box(cone), min(tuning.reach * size, tuning.longest_reach_mm)
        extent = echo.grid.cropped(box)
        near = _around(scan.grid, start(extent.corners), 1.3 * reach)
        if near is None:
            return None
        nearby = scan.volume[near], scan.grid.cropped(near)
        if scan_is_echo:
            seen = View(nearby[0], find_cone(scan)[near], nearby[1])
        else:
            seen = _unpadded(
                *nearby, None if scan.field_of_view is None else scan.field_of_view[near], steps[0]
            )
        if not seen.known.any():
            return None
        echoes, scans = _pyramid(View(echo.volume[box], cone[box], extent), steps), _pyramid(seen, steps)
        cubic = (view.on(extent.with_step(step)) for view, step in zip(echoes, steps, strict=True))
        return cls(tuple(cubic), tuple(scans), size, reach, tuning)

    def scan_at(self, level: int, pose: Affine, margin: int) -> View:
        """The scan on the echo's voxels and `margin` more, so that both are filtered along the same axes."""
        grid = self.echoes[level].grid
        wider = replace(
            grid, size=tuple(n + 2 * margin for n in grid.size), origin=grid.to_points([-margin] * 3)
        )
        return self.scans[level].on(wider.moved(pose.matrix))


def _around(grid: Grid, points: np.ndarray, margin: float) -> tuple[slice, ...] | None:
    """The box of voxels within `margin` mm of some points."""
    indices = grid.to_indices(points)
    low = np.maximum(indices.min(axis=0) - margin / grid.step, 0).astype(int)
    high = np.minimum(indices.max(axis=0) + margin / grid.step + 1, grid.size).astype(int)
    return box_between(low, high) if (high - low > 1).all() else None


def _unpadded(volume: np.ndarray, grid: Grid, given: np.ndarray | None, step: float) -> View:
    """A CT or MR in blocks of about `step`. Scanners and resampling pad it with its lowest value."""
    means, coarse = shrink(volume, grid, step)
    known = np.ones(means.shape, bool) if given is None else shrink(given, grid, step)[0] > 0.99
    blank = means == means.min()
    level = (means[..., 1:] == means[..., :-1]) & ~blank[..., 1:]
    if level.sum() < 0.3 * (~blank).sum():  # else it is a drawn phantom, whose blank background is measured
        known &= ~dilate(erode(blank), 2)
    return View(means, known, coarse)


def _pyramid(view: View, steps: list[float]) -> list[View]:
    """Means of the measured voxels, blurred to suit each step, on grids no finer than they need be."""
    total, _ = shrink(view.volume * view.known, view.grid, steps[0])
    share, grid = shrink(view.known, view.grid, steps[0])
    total = _levelled(total / np.maximum(share, 1e-6), share >= 0.5 * share.max()) * share
    views = []
    for step in steps:
        (sums, _), (shares, coarse) = shrink(total, grid, 0.7 * step), shrink(share, grid, 0.7 * step)
        sigma = np.sqrt(np.maximum((0.7 * step / coarse.step[::-1]) ** 2 - 0.25, 0))
        mean = gaussian(sums, sigma)
        if shares.min() < 1:
            wide = 1.5 * step / coarse.step[::-1]
            beyond = gaussian(sums, wide) / np.maximum(gaussian(shares, wide), 1e-6)
            mean = (mean + 0.01 * beyond) / (gaussian(shares, sigma) + 0.01)
        views.append(View(mean, shares > 0.6, coarse))
    return views


def _levelled(volume: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Halfway between the values and their ranks, so that bone and air leave soft tissue some contrast."""
    values = volume[known]
    marks = np.quantile(values[:: 1 + len(values) // 20_000], np.linspace(0.002, 0.998, 17))
    span = max(marks[-1] - marks[0], 1e-30)
    return np.interp(volume, marks, (np.linspace(0, 1, 17) + (marks - marks[0]) / span) / 2).astype(
        np.float32
    )
