"""How well the scan's channels agree with the echo's, at a band of points.

Edge maps are almost empty, so only points near structure are compared. They are grouped into cubic cells,
which are the windows of a local similarity.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np

from sonofuse.core.lanes import put, quad
from sonofuse.core.parallel import kernel, thread_map
from sonofuse.core.transforms import Transform
from sonofuse.registration.engine.features import Features

_PIECE = 12_000  # points worth a thread of their own


class Similarity(Protocol):
    def __call__(self, echo: np.ndarray, scan: np.ndarray, cells: np.ndarray) -> tuple[float, np.ndarray]:
        """The score summed over points, and its gradient with respect to `scan`.

        Both hold float32 (point, channel). Cell i is rows `cells[i]` to `cells[i + 1]`.
        """


@dataclass(frozen=True)
class LocalCorrelation:
    """The correlation coefficient of each channel in each cell."""

    weights: tuple[float, ...]
    floors: tuple[float, ...]
    """For each channel, the standard deviation below which a cell holds too little to count."""
    power: int = 1
    """Above 1, cells that match well count for more, and those with no true match for little."""

    def __call__(self, echo: np.ndarray, scan: np.ndarray, cells: np.ndarray) -> tuple[float, np.ndarray]:
        return _correlate(
            np.ascontiguousarray(echo),
            np.ascontiguousarray(scan),
            cells,
            np.array(self.weights, float),
            np.array(self.floors, float) ** 2,
            int(self.power),
        )


@dataclass(frozen=True, eq=False)
class Level:
    """One level of a method's pyramid: the echo's points in order of their cells, and the scan to lay them on."""

    points: np.ndarray
    values: np.ndarray
    cell_of: np.ndarray
    """Counted from 0."""
    scan: Features
    similarity: Similarity
    normals: np.ndarray | None = None
    """At each point, the direction across the nearest wall, where a method knows it."""

    @classmethod
    def from_band(
        cls, echo: Features, band: np.ndarray, cell: float, scan: Features, similarity: Similarity
    ) -> Level:
        """Compare the echo's known voxels in `band`, in cells `cell` mm across."""
        voxels = np.unravel_index(np.flatnonzero(band & echo.known), band.shape)
        across = np.clip(cell / echo.grid.step[::-1] + 0.5, 1, band.shape).astype(int)
        cell_of = np.ravel_multi_index([v // n for v, n in zip(voxels, across, strict=True)], band.shape)
        order = np.argsort(cell_of, kind="stable")
        voxels = tuple(v[order] for v in voxels)
        return cls(
            echo.grid.to_points(np.column_stack(voxels[::-1])),
            echo.values[voxels],
            np.cumsum(np.diff(cell_of[order], prepend=-1) > 0) - 1,
            scan,
            similarity,
        )

    def only(self, kept: np.ndarray) -> Level:
        rows = np.flatnonzero(kept)
        points, values, cell_of = (part.take(rows, 0) for part in (self.points, self.values, self.cell_of))
        normals = None if self.normals is None else self.normals.take(rows, 0)
        return Level(points, values, cell_of, self.scan, self.similarity, normals)

    def overlap(self, transform: Transform) -> Match:
        """The points that the scan covers. They stay fixed in a fit, which so gains nothing by losing any."""
        kept = self.only(self.scan.covers(transform(self.points)))
        cells = np.append(np.flatnonzero(np.diff(kept.cell_of, prepend=-1)), len(kept.points))
        return Match(**vars(kept), cells=cells)


type Motion = Callable[[slice], tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]]
"""For some rows of a match: where their points go, and how forces there become a gradient of parameters."""


@dataclass(frozen=True, eq=False)
class Match(Level):
    cells: np.ndarray = field(kw_only=True)
    """The first row of each cell, and the number of rows."""

    @cached_property
    def _pieces(self) -> list[np.ndarray]:
        count = (1, 2, 4)[min(2, len(self.points) // _PIECE)]
        cuts = np.unique(np.searchsorted(self.cells, np.linspace(0, len(self.points), count + 1)))
        return [self.cells[first : last + 1] for first, last in pairwise(cuts)]

    def evaluate(self, motion: Motion) -> tuple[float, np.ndarray]:
        """The mean similarity after a motion, and its gradient. Needs at least one point."""

        def piece(cells: np.ndarray) -> tuple[float, np.ndarray]:
            rows = slice(cells[0], cells[-1])
            moved, pull_back = motion(rows)
            values, slopes = self.scan.at(moved)
            score, pulls = self.similarity(self.values[rows], values, cells - cells[0])
            return score, pull_back(self.scan.forces(slopes, pulls))

        scores, gradients = zip(*thread_map(piece, self._pieces), strict=True)
        return sum(scores) / len(self.points), sum(gradients[1:], gradients[0]) / len(self.points)

    def score(self, transform: Transform) -> float:
        """The mean similarity; 0 where nothing overlaps."""
        values, _ = self.scan.at(transform(self.points))
        return self.similarity(self.values, values, self.cells)[0] / max(len(self.points), 1)


@kernel
def _correlate(
    echo: np.ndarray,
    scan: np.ndarray,
    cells: np.ndarray,
    weights: np.ndarray,
    floors: np.ndarray,
    power: int,
) -> tuple[float, np.ndarray]:
    total, pulls, channels = 0.0, np.empty(scan.shape, np.float32), len(weights)
    sums, factors, chance = np.empty((3, 4), np.float32), np.zeros((2, 4), np.float32), 0.5**power
    for cell in range(len(cells) - 1):
        count = cells[cell + 1] - cells[cell]
        for c in range(0, channels, 4):
            first, last, lanes = cells[cell] * channels + c, cells[cell + 1] * channels, channels - c
            # Sums are taken about the first point, so that single precision is enough.
            e0, s0 = quad(echo, first, lanes), quad(scan, first, lanes)
            e = s = ee = ss = es = e0 - e0
            for at in range(first, last, channels):
                a, b = quad(echo, at, lanes) - e0, quad(scan, at, lanes) - s0
                e, s, ee, ss, es = e + a, s + b, ee + a * a, ss + b * b, es + a * b
            share = 1 / count
            e, s = e * share, s * share
            put(sums, 0, 4, ee * share - e * e)
            put(sums, 4, 4, ss * share - s * s)
            put(sums, 8, 4, es * share - e * s)
            for lane in range(min(lanes, 4)):
                scan_variance, covariance = sums[1, lane] + floors[c + lane], sums[2, lane]
                gain = 1 / np.sqrt((sums[0, lane] + floors[c + lane]) * scan_variance)
                agreement, weight = max((1 + gain * covariance) / 2, 0.0), weights[c + lane] / (1 - chance)
                emphasis = agreement ** (power - 1)
                total += count * weight * (emphasis * agreement - chance)
                factors[0, lane] = gain * weight * emphasis * power / 2
                factors[1, lane] = covariance / scan_variance
            gains, fits, e, s = quad(factors, 0, 4), quad(factors, 4, 4), e + e0, s + s0
            for at in range(first, last, channels):
                put(
                    pulls, at, lanes, gains * (quad(echo, at, lanes) - e - fits * (quad(scan, at, lanes) - s))
                )
    return total, pulls
