"""A beating heart under a drifting probe, with the truth about every frame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sonofuse.core.transforms import Transform
from sonofuse.filters.organ import Pose

_REACH = 1.1  # organ sizes, beyond which the chest hardly moves
_STEPS = 12


@dataclass(frozen=True, eq=False)
class Relaxation:
    """Maps a contracted heart to the same heart at end-diastole.

    The cavity narrows, the wall thickens because it keeps its area, and the base descends towards the apex.
    """

    pose: Pose
    radius: float
    """Of the relaxed cavity."""
    apex: float
    narrowing: float
    shortening: float

    def __call__(self, points: ArrayLike) -> np.ndarray:
        local = self.pose.frame.inverse()(points)
        radii, height = np.hypot(local[:, 0], local[:, 1]), local[:, 2] - self.apex
        fade = np.exp(-((np.linalg.norm(local, axis=1) / (_REACH * self.pose.size)) ** 4))
        inner = self.radius * (1 - self.narrowing)
        widening = np.sqrt(1 + (self.radius**2 - inner**2) / np.maximum(radii, inner) ** 2) - 1
        lengthening = np.maximum(height, 0) * self.shortening / (1 - self.shortening)
        moves = np.column_stack([local[:, :2] * widening[:, None], lengthening])
        return self.pose.frame(local + fade[:, None] * moves)

    def inverse(self) -> Transform:
        raise NotImplementedError("a contraction is only ever undone")
