"""Structured forests in a row, which map an organ once its pose is known."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.anatomy.structures import Roles
from sonofuse.core.grid import Grid
from sonofuse.core.points import PointSet
from sonofuse.models.detection import Prediction
from sonofuse.models.forest.channels import Channels
from sonofuse.models.forest.forest import Forest
from sonofuse.models.forest.roi import Roi


@dataclass(frozen=True, eq=False, repr=False)
class Cascade:
    """Each forest refines the last one's probabilities."""

    box: Roi
    forests: tuple[Forest, ...]
    labels: tuple[int, ...]
    roles: Roles
    landmark_names: tuple[str, ...]

    def predict(
        self, grid: Grid, pose: Pose, grey: np.ndarray, known: np.ndarray, prior: np.ndarray | None = None
    ) -> Prediction:
        """From a standardised image in the box and, if they were trained with them, a network's probabilities."""
        channels = Channels(self.box, len(self.labels), grey, known)
        add_context(channels, self.forests[:-1], len(self.labels), prior)
        forest = self.forests[-1]
        visits = forest.descend(channels)
        maps = forest.average(channels, visits, len(self.labels))
        maps *= channels.known
        vote = partial(self._landmarks, grid, visits, maps[-1])
        return Prediction(grid, pose, known, grey, maps[:-1], self.roles, lambda: maps[-1], vote)

    def _landmarks(
        self, grid: Grid, visits: list[tuple[np.ndarray, np.ndarray]], edges: np.ndarray
    ) -> PointSet:
        return PointSet(grid.to_points(self.forests[-1].landmarks(visits, edges)), self.landmark_names)


def add_context(
    channels: Channels, forests: tuple[Forest, ...], regions: int, prior: np.ndarray | None
) -> None:
    """Run the forests in turn, leaving each one's region probabilities in the channels for the next."""
    if prior is not None:
        channels.set_context(prior)
    for forest in forests:
        channels.set_context(forest.average(channels, forest.descend(channels), regions)[:-1])
