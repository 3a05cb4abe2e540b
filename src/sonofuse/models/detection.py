"""What any model makes of one image: where the organ lies, and maps of its structures."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from sonofuse.anatomy.pose import Pose, Roles
from sonofuse.core.grid import Grid
from sonofuse.core.points import PointSet

RECOGNISED = 0.0
"""The confidence below which the organ is probably not in the image."""
SURE = 2.5
"""The confidence above which it has been found beyond reasonable doubt."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """Maps of an upright box around the organ. They mean nothing where `known` is false."""

    grid: Grid
    pose: Pose
    known: np.ndarray
    grey: np.ndarray
    """Denoised, and standardised on the organ."""
    edges: np.ndarray
    probabilities: np.ndarray
    """Of each of the model's labels."""
    roles: Roles
    """As rows of `probabilities`, counted from 1."""
    vote: Callable[[], PointSet]
    """Finds the landmarks, which few callers need."""

    @cached_property
    def landmarks(self) -> PointSet:
        return self.vote()

    def probability(self, role: int) -> np.ndarray:
        return self.probabilities[role - 1] if role else np.zeros_like(self.edges)


class Detection(Protocol):
    """One pose that the organ may have."""

    @property
    def pose(self) -> Pose: ...

    @property
    def confidence(self) -> float:
        """The log-odds that the organ has this pose."""

    @property
    def prediction(self) -> Prediction: ...

    def near(self, pose: Pose) -> Detection:
        """The best detection in the same image around a pose."""

    def contenders(self) -> list[Detection]:
        """The other poses that are nearly as likely."""
