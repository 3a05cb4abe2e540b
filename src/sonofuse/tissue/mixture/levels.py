"""The classes of neighbourhoods: how bright the surroundings of blood and of tissue are."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sonofuse.tissue.mixture.samples import Samples, first_centres, k_means, nearest

_CAUTION = 0.65  # calibrates the probabilities on CAMUS training images


@dataclass(frozen=True)
class Levels:
    """A level is the square root of a local mean, a scale on which dark and bright classes spread alike."""

    centres: tuple[float, ...]
    spread: float
    """The standard deviation about the centres."""

    @classmethod
    def from_k_means(cls, levels: np.ndarray, classes: int) -> Levels:
        """The best of several runs of k-means."""
        samples = Samples.from_values(levels)
        values, shares = samples.values, samples.counts[0] / samples.counts.sum()
        runs = [k_means(values, shares, seed) for seed in first_centres(values, shares, classes)]
        errors = [shares @ (values - centres[nearest(values, centres)]) ** 2 for centres in runs]
        centres = runs[np.argmin(errors)]
        return cls(tuple(centres.tolist()), max(float(np.sqrt(min(errors))), 0.01 * float(centres[-1])))

    @classmethod
    def from_record(cls, record: Mapping[str, Any], classes: int) -> Levels:
        centres, spread = np.array(record["centres"], float), float(record["spread"])
        ordered = centres.shape == (classes,) and (np.diff(centres, prepend=0) >= 0).all()
        if not (ordered and 0 < centres[-1] < np.inf and 0 < spread < np.inf):
            raise ValueError("its levels are impossible")
        return cls(tuple(centres.tolist()), spread)

    def log_priors(self, levels: np.ndarray) -> np.ndarray:
        """Each class's evidence, as (classes, levels). With one spread, brighter favours brighter."""
        return -0.5 * _CAUTION * ((levels - np.array(self.centres)[:, None]) / self.spread) ** 2
