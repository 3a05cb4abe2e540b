"""The same points in the echo and in the scan: matching them, fitting them, and telling which is wrong."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.points import PointSet
from sonofuse.core.transforms import Affine, PointMap, cross_matrix, fit_rigid
from sonofuse.io.points import Points, read_points

_CLICK = 1.6  # mm along each axis, when both points of a pair are about 2 mm off
_CLICK_WEIGHT = 4  # how many measured residuals that guess counts for
_WRONG = 16.3  # chi-square with three degrees of freedom, exceeded once in a thousand
_LEAST_WRONG = 8.0  # mm
_MARGIN = 20.0  # mm beyond an image, where a point may still have been meant


@dataclass(frozen=True, eq=False)
class Pairs:
    echo: np.ndarray
    scan: np.ndarray
    names: tuple[str, ...]
    used: np.ndarray
    """False for a pair that looks wrong."""
    notes: tuple[str, ...] = ()

    @classmethod
    def from_sets(cls, echo: PointSet, scan: PointSet) -> Pairs:
        """In order. Less those that the others contradict, while three would be left."""
        names = tuple(name or str(number) for number, name in enumerate(echo.names or [""] * len(echo), 1))
        pairs = cls(echo.positions, scan.positions, names, np.ones(len(echo), bool))
        while 3 < pairs.used.sum() > 0.7 * len(echo) and (wrong := pairs._worst()) is not None:
            pairs = replace(pairs, used=pairs.used & (np.arange(len(echo)) != wrong))
        misses = pairs.residuals(pairs.pose)
        notes = tuple(
            f"Pair {names[index]} looks wrong: it lies {misses[index]:.0f} mm from where the others put it, so it was "
            "left out."
            for index in np.flatnonzero(~pairs.used)
        )
        return replace(pairs, notes=notes)

    @cached_property
    def pose(self) -> Affine:
        return fit_rigid(self.echo[self.used], self.scan[self.used])

    @cached_property
    def variance(self) -> float:
        """Of a pair along each axis, in mm²: as the residuals say, or with few pairs as clicks usually are."""
        freedom = 3 * self.used.sum() - 6
        return float((_CLICK_WEIGHT * _CLICK**2 + self.misfit(self.pose)) / (_CLICK_WEIGHT + freedom))

    def residuals(self, transform: PointMap) -> np.ndarray:
        return np.linalg.norm(transform(self.echo) - self.scan, axis=1)

    def misfit(self, transform: PointMap) -> float:
        return float((self.residuals(transform)[self.used] ** 2).sum())

    def spread_at(self, points: np.ndarray) -> np.ndarray:
        """The covariance of where `pose` puts each of some points of the echo, for a `variance` of 1."""
        own = self.echo[self.used]
        levers, arms = (cross_matrix(at - own.mean(axis=0)) for at in (own, points))
        turn = np.linalg.inv((levers.swapaxes(1, 2) @ levers).sum(axis=0) + 1e-6 * np.eye(3))
        return np.eye(3) / len(own) + arms @ turn @ arms.swapaxes(1, 2)

    def require_within(self, echo: Grid, scan: Grid) -> None:
        for side, points, grid in ("echo", self.echo, echo), ("scan", self.scan, scan):
            half = np.array(grid.size) / 2
            beyond = (np.abs(grid.to_indices(points) + 0.5 - half) - half) * grid.step
            if (beyond.max(axis=1) > _MARGIN).mean() >= 0.5:
                remedy = "Check that the echo's and the scan's are not swapped, and were placed before any transform."
                raise InputError(None, f"The points given for the {side} lie outside it", remedy)

    def rows(self, transform: PointMap) -> tuple[dict[str, Any], ...]:
        """As a result holds them."""
        columns = (
            self.names,
            self.echo.tolist(),
            self.scan.tolist(),
            self.residuals(transform),
            self.used.tolist(),
        )
        return tuple(
            {"name": name, "echo": echo, "scan": scan, "residual_mm": round(float(miss), 2), "used": used}
            for name, echo, scan, miss, used in zip(*columns, strict=True)
        )

    def _worst(self) -> int | None:
        """The pair without which the others agree best, if it then lies further off than they allow."""
        suspects = np.flatnonzero(self.used)
        suspects = suspects[np.argsort(-self.residuals(self.pose)[suspects])[:8]]
        rests = {int(i): replace(self, used=self.used & (np.arange(len(self.used)) != i)) for i in suspects}
        index = min(rests, key=lambda i: rests[i].variance)
        rest = rests[index]
        miss = rest.pose.inverse()(self.scan[index]) - self.echo[index]
        allowed = max(rest.variance, _CLICK**2) * (np.eye(3) + rest.spread_at(self.echo[[index]])[0])
        return (
            index
            if np.linalg.norm(miss) > _LEAST_WRONG and miss @ np.linalg.solve(allowed, miss) > _WRONG
            else None
        )


def match_points(
    echo_points: Points | None, scan_points: Points | None
) -> tuple[PointSet, PointSet, tuple[str, ...]]:
    """By name if three or more names are in both sets, and otherwise by order. With a note on any left over."""
    if echo_points is None or scan_points is None:
        raise InputError(
            None, "Points were given for one image only", "Give both --echo-points and --scan-points."
        )
    sets = read_points(echo_points, "echo"), read_points(scan_points, "scan")
    ours, theirs = ([" ".join(name.casefold().split()) for name in points.names] for points in sets)
    shared = [name for name in ours if name and ours.count(name) == theirs.count(name) == 1]
    if len(shared) < 3:
        if len(sets[0]) != len(sets[1]):
            name = echo_points if isinstance(echo_points, str | os.PathLike) else "The echo's set"
            cause = (
                f"has {len(sets[0]):d} points and the scan's file {len(sets[1]):d}, and no names pair them"
            )
            raise InputError(name, cause, "Give each point the same name in both, or the same order.")
        return PointSet(sets[0].positions), PointSet(sets[1].positions), ()
    rows = [ours.index(name) for name in shared], [theirs.index(name) for name in shared]
    names, left = [sets[0].names[row] for row in rows[0]], len(ours) + len(theirs) - 2 * len(shared)
    note = f"The points were matched by name, which left {left} of them without a partner."
    return (
        PointSet(sets[0].positions[rows[0]], names),
        PointSet(sets[1].positions[rows[1]]),
        (note,) * bool(left),
    )
