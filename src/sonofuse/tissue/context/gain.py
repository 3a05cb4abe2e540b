"""The classes' levels, and the gain that tilts them across an echo (after Wells et al., 1996)."""

from dataclasses import dataclass

import numpy as np

from sonofuse.tissue.mixture.samples import Samples, first_centres, k_means, nearest

_ROUNDS = 3
_FITTED_CELLS = 3000


@dataclass(frozen=True, eq=False)
class Levels:
    centres: np.ndarray
    spread: float
    """The standard deviation within a class."""
    gain: np.ndarray
    """On the fan. It is added to a level, since levels are logarithms."""


def fit_levels(fan: np.ndarray, fitted: np.ndarray, classes: int | np.ndarray) -> Levels:
    """Alternate between classes and gain, given their number or their centres.

    The gain is a plane in depth and angle: one that could bend would follow the anatomy.
    """
    cells = np.flatnonzero(fitted)
    cells = cells[np.linspace(0, len(cells) - 1, min(len(cells), _FITTED_CELLS)).astype(int)]
    places = np.array(np.unravel_index(cells, fan.shape), float)
    middle, seen = places.mean(1), fan.flat[cells]
    design, members = places.T - middle, np.ones((len(cells), 1))
    for _ in range(_ROUNDS):
        terms = np.c_[design, members]
        slopes = np.linalg.lstsq(terms.T @ terms, terms.T @ seen, rcond=1e-10)[0][:3]
        corrected = seen - design @ slopes
        centres = classes if isinstance(classes, np.ndarray) else _best_k_means(corrected, classes)
        members = nearest(corrected, centres)[:, None] == np.arange(len(centres))
    means = corrected @ members / np.maximum(members.sum(0), 1)
    z, y, x = (s * (np.arange(n) - m) for s, n, m in zip(slopes, fan.shape, middle, strict=True))
    gain = (z[:, None, None] + y[:, None] + x).astype(np.float32)
    return Levels(centres, max(float(np.std(corrected - members @ means)), 0.005), gain)


def _best_k_means(levels: np.ndarray, classes: int) -> np.ndarray:
    samples = Samples.from_values(levels)
    values, counts = samples.values, samples.counts[0]
    runs = [k_means(values, counts, seed) for seed in first_centres(values, counts, classes)]
    return min(runs, key=lambda centres: counts @ (values - centres[nearest(values, centres)]) ** 2)
