"""What any model makes of one image: where the organ lies, and maps of its structures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.anatomy.structures import AORTA, LA, LV, MYOCARDIUM, RA, RV, Roles
from sonofuse.core.grid import Grid
from sonofuse.core.points import PointSet
from sonofuse.core.transforms import PointMap

RECOGNISED = 0.0
"""The confidence below which the organ is probably not in the image."""
ABSENT = -2.0
"""The confidence below which it surely is not."""
SURE = 2.5
"""The confidence above which it has been found beyond reasonable doubt."""
_LV_IN_VIEW, _APEX_IN_VIEW = 0.4, 0.1  # of the LV with its wall, of which the apical part is about 0.27


class Structures(NamedTuple):
    """The probability of each of a model's labels, as finely as it gives them. Beyond `known` they are guesses."""

    grid: Grid
    known: np.ndarray
    probabilities: np.ndarray
    pose: Pose


@dataclass(frozen=True, eq=False)
class Prediction:
    """Maps of an upright box around the organ. They mean nothing where `known` is false."""

    grid: Grid
    pose: Pose
    known: np.ndarray
    grey: np.ndarray
    """Denoised, and standardised on the organ."""
    probabilities: np.ndarray
    """Of each of the model's labels."""
    roles: Roles
    """As rows of `probabilities`, counted from 1."""
    trace: Callable[[], np.ndarray]
    vote: Callable[[], PointSet]
    """These find the edges and the landmarks, which few callers need."""
    is_heart: bool = False
    """Whether the rows of `probabilities` are the `STRUCTURES`."""
    probe: np.ndarray | None = None
    """Where an echo's beams start, if its cone shows that."""

    @cached_property
    def edges(self) -> np.ndarray:
        return self.trace()

    @cached_property
    def landmarks(self) -> PointSet:
        return self.vote()

    def probability(self, row: int) -> np.ndarray:
        return self.probabilities[row - 1] if row else np.zeros_like(self.grey)

    @cached_property
    def pools(self) -> tuple[int, ...]:
        """The rows by which to judge a fit: the cavity's or, without the LV's apical part, all that hold blood."""
        if self.is_heart:
            levels = (self.probability(LV) + self.probability(MYOCARDIUM)).sum(axis=(1, 2))
            shares = np.cumsum(levels) * self.grid.step.prod() / self.pose.size**3
            apical = self.grid.to_indices(self.pose.frame((0, 0, -0.25 * self.pose.size)))[2]
            if shares[-1] < _LV_IN_VIEW or np.interp(apical, np.arange(len(shares)), shares) < _APEX_IN_VIEW:
                return LV, LA, AORTA, RV, RA
        return (self.roles.cavity,)

    @cached_property
    def pool_points(self) -> np.ndarray:
        """The voxels of the `pools`; at least the likeliest one."""
        blood = sum(map(self.probability, self.pools[1:]), self.probability(self.pools[0]))
        return self.grid.points(blood >= min(0.5, blood.max()))

    @cached_property
    def wall_points(self) -> np.ndarray:
        """Six points around the middle of the `pools`, about as far from it as their walls are."""
        local = self.pool_points @ self.pose.axes
        reach = np.diag(2 * local.std(axis=0) + 0.03 * self.pose.size)
        return (local.mean(axis=0) + np.vstack([reach, -reach])) @ self.pose.axes.T


class Detection(Protocol):
    """One pose that the organ may have."""

    @property
    def pose(self) -> Pose: ...

    @property
    def confidence(self) -> float:
        """The log-odds that the organ has this pose."""

    @property
    def in_line(self) -> PointMap:
        """From the image to the maps. It moves only slices that had slipped between breath-holds."""

    @property
    def notes(self) -> tuple[str, ...]: ...

    @property
    def structures(self) -> Structures: ...

    @property
    def prediction(self) -> Prediction: ...

    def near(self, pose: Pose) -> Detection:
        """The best detection in the same image around a pose."""

    def contenders(self) -> Sequence[Detection]:
        """The other poses that are nearly as likely."""
