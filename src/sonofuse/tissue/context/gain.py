"""Gain that varies smoothly with depth and position, as a polynomial for its logarithm."""

import numpy as np
from numpy.polynomial.polynomial import polyvander

from sonofuse.core.grid import Grid
from sonofuse.tissue.mixture.levels import Levels
from sonofuse.tissue.mixture.samples import nearest

_DEGREE = 2
_FLOOR = 0.2  # of the mean level: keeps the logarithm of a black cavity from dominating
_ROUNDS = 4


class Polynomials:
    """The polynomials over a grid, fitted at up to `count` voxels of a mask, where they average zero."""

    def __init__(self, grid: Grid, mask: np.ndarray, count: int) -> None:
        everywhere = np.flatnonzero(mask)
        self.voxels = everywhere[np.linspace(0, len(everywhere) - 1, min(count, len(everywhere))).astype(int)]
        self._mask, self._at = mask, np.array(np.unravel_index(self.voxels, grid.shape))
        self._powers = [polyvander((np.arange(n) - (n - 1) / 2) / n, _DEGREE) for n in grid.shape]
        orders = np.indices((_DEGREE + 1,) * 3).reshape(3, -1)
        self._orders = orders[:, (orders.sum(0) > 0) & (orders.sum(0) <= _DEGREE)]
        terms = self._terms(self._at)
        self._mean = terms.mean(0)
        self._centred = terms - self._mean

    def from_slopes(self, levels: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """A first estimate that needs no classes: most slopes are due to gain, and the edges are outliers."""
        logs = np.log(levels + _FLOOR * levels.flat[self.voxels].mean())
        terms, slopes = [], []
        for axis, stride in enumerate(np.ceil(sigma[::-1]).astype(int)):
            here = self._at[:, axis::3]
            there = here.copy()
            there[axis] = np.minimum(there[axis] + stride, levels.shape[axis] - 1)
            usable = self._mask[*there] & (there[axis] > here[axis])
            terms.append((self._terms(there) - self._terms(here))[usable])
            slopes.append((logs[*there] - logs[*here])[usable])
        design, target = np.concatenate(terms), np.concatenate(slopes)
        coefficients = np.zeros(design.shape[1])
        for _ in range(_ROUNDS if len(target) else 0):
            errors = target - design @ coefficients
            weights = 1 / (1 + (errors / (2 * np.median(abs(errors)) + 1e-9)) ** 2) ** 2
            coefficients = _least_squares(design, target, weights)
        return coefficients

    def from_classes(
        self, levels: np.ndarray, coefficients: np.ndarray, fitted: np.ndarray, classes: int | Levels
    ) -> tuple[np.ndarray, Levels]:
        """Alternate between the classes' levels and the gain that best explains what they leave."""
        seen, design = levels.flat[self.voxels][fitted], self._centred[fitted]
        floor = _FLOOR * seen.mean()
        for remaining in reversed(range(_ROUNDS)):
            corrected = seen / np.exp(design @ coefficients)
            found = classes if isinstance(classes, Levels) else Levels.from_k_means(corrected, classes)
            if remaining:
                expected = np.array(found.centres)[nearest(corrected, np.array(found.centres))]
                errors = np.log((corrected + floor) / (expected + floor))
                coefficients = coefficients + _least_squares(design, errors, expected**2)
        return coefficients, found

    def volume(self, coefficients: np.ndarray) -> np.ndarray:
        """The exponential of a polynomial, on the whole grid."""
        cube = np.zeros((_DEGREE + 1,) * 3)
        cube[*self._orders], cube[0, 0, 0] = coefficients, -self._mean @ coefficients
        planes = np.einsum("kji,yj,xi->kyx", cube, *self._powers[1:])
        logs = np.einsum("zk,kyx->zyx", self._powers[0].astype(np.float32), planes.astype(np.float32))
        # A polynomial overshoots in the corners, where too low a gain would turn noise into tissue.
        lowest = max(np.quantile(logs.flat[self.voxels], 0.04), -2)
        return np.exp(np.clip(logs, lowest, 2).astype(np.float32, order="C"))

    def _terms(self, at: np.ndarray) -> np.ndarray:
        z, y, x = (self._powers[axis][:, self._orders[axis]][at[axis]] for axis in range(3))
        return z * y * x


def _least_squares(design: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = design.T * weights
    return np.linalg.lstsq(weighted @ design, weighted @ target, rcond=1e-8)[0]
