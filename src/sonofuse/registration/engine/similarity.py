"""How well the scan's channels agree with the echo's, at a band of points.

Edge maps are almost empty, so only points near structure are compared. They are grouped into cubic cells,
which are the windows of a local similarity.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from sonofuse.core.parallel import kernel, thread_map
from sonofuse.core.transforms import Transform
from sonofuse.registration.engine.features import Features

_PIECE = 4000  # points worth a thread of their own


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
    power: float = 1.0
    """Above 1, cells that match well count for more, and those with no true match for little."""

    def __call__(self, echo: np.ndarray, scan: np.ndarray, cells: np.ndarray) -> tuple[float, np.ndarray]:
        return _correlate(
            echo,
            scan,
            cells,
            np.array(self.weights, float),
            np.array(self.floors, float) ** 2,
            float(self.power),
        )


@dataclass(frozen=True, eq=False)
class Level:
    """One level of a method's pyramid: the echo's points in order of their cells, and the scan to lay them on."""

    points: np.ndarray
    values: np.ndarray
    cell_of: np.ndarray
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
            cell_of[order],
            scan,
            similarity,
        )

    def only(self, kept: np.ndarray) -> Level:
        normals = None if self.normals is None else self.normals[kept]
        return replace(
            self,
            points=self.points[kept],
            values=self.values[kept],
            cell_of=self.cell_of[kept],
            normals=normals,
        )

    def overlap(self, transform: Transform) -> Match:
        """The points that the scan covers. They stay fixed in a fit, which so gains nothing by losing any."""
        kept = self.only(self.scan.covers(transform(self.points)))
        cells = np.append(np.flatnonzero(np.diff(kept.cell_of, prepend=-1)), len(kept.points))
        return Match(kept.points, kept.values, cells, self.scan, self.similarity, kept.normals)


Motion = Callable[[slice], tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]]
"""For some rows of a match: where their points go, and how forces there become a gradient of parameters."""


@dataclass(frozen=True, eq=False)
class Match:
    points: np.ndarray
    values: np.ndarray
    cells: np.ndarray
    scan: Features
    similarity: Similarity
    normals: np.ndarray | None = None

    def evaluate(self, motion: Motion) -> tuple[float, np.ndarray]:
        """The mean similarity after a motion, and its gradient. Needs at least one point."""
        pieces = min(4, 1 + len(self.points) // _PIECE)
        cuts = np.unique(
            np.searchsorted(
                self.cells, np.linspace(0, len(self.points), pieces + pieces % 2 * (pieces > 1) + 1)
            )
        )

        def piece(index: int) -> tuple[float, np.ndarray]:
            cells = self.cells[cuts[index] : cuts[index + 1] + 1]
            rows = slice(cells[0], cells[-1])
            moved, pull_back = motion(rows)
            values, slopes = self.scan.at(moved)
            score, pulls = self.similarity(self.values[rows], values, cells - cells[0])
            return score, pull_back(self.scan.forces(slopes, pulls))

        scores, gradients = zip(*thread_map(piece, range(len(cuts) - 1)), strict=True)
        return sum(scores) / len(self.points), np.sum(gradients, axis=0) / len(self.points)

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
    power: float,
) -> tuple[float, np.ndarray]:
    total, pulls = 0.0, np.zeros(scan.shape, np.float32)
    for cell in range(len(cells) - 1):
        first, last = np.uint64(cells[cell]), np.uint64(cells[cell + 1])
        count = cells[cell + 1] - cells[cell]
        for c in range(len(weights)):
            if weights[c] == 0:
                continue
            e = s = ee = ss = es = 0.0
            for row in range(first, last):
                a, b = np.float64(echo[row, c]), np.float64(scan[row, c])
                e, s, ee, ss, es = e + a, s + b, ee + a * a, ss + b * b, es + a * b
            e, s = e / count, s / count
            echo_variance, scan_variance = ee / count - e * e + floors[c], ss / count - s * s + floors[c]
            covariance, gain = es / count - e * s, 1 / np.sqrt(echo_variance * scan_variance)
            agreement = max((1 + gain * covariance) / 2, 0.0)
            emphasis = agreement ** (power - 1)
            total += count * weights[c] * (emphasis * agreement - 0.5**power) / (1 - 0.5**power)
            gain *= weights[c] * emphasis * power / 2 / (1 - 0.5**power)
            fit = covariance / scan_variance
            for row in range(first, last):
                pulls[row, c] = gain * ((echo[row, c] - e) - fit * (scan[row, c] - s))
    return total, pulls
