"""A trained edge model, and what it sees in an image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.points import PointSet
from sonofuse.edges.channels import Channels
from sonofuse.edges.forest import Forest
from sonofuse.edges.locator import Locator
from sonofuse.edges.view import Box
from sonofuse.edges.working import Working
from sonofuse.filters.organ import Pose, Roles
from sonofuse.io.reading import FilePath


@dataclass(frozen=True, eq=False)
class Prediction:
    """Maps of an upright box around the organ. They mean nothing where `known` is false."""

    grid: Grid
    pose: Pose
    known: np.ndarray
    grey: np.ndarray
    """Denoised, and standardised on the organ."""
    edges: np.ndarray
    regions: np.ndarray
    """The probability of each of the model's labels."""
    roles: Roles
    """As rows of `regions`, counted from 1."""
    vote: Callable[[], PointSet]
    """Finds the landmarks, which few callers need."""

    @cached_property
    def landmarks(self) -> PointSet:
        return self.vote()

    def region(self, role: int) -> np.ndarray:
        return self.regions[role - 1] if role else np.zeros_like(self.edges)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A locator, which finds the organ, and a cascade of forests, each of which refines the last."""

    locator: Locator
    box: Box
    forests: tuple[Forest, ...]
    labels: tuple[int, ...]
    """The training labels that it gives probabilities for."""
    roles: Roles
    landmark_names: tuple[str, ...]
    in_pixels: bool
    """Whether it was trained on images without a spacing."""

    def predict(self, working: Working, pose: Pose) -> Prediction:
        grid = self.box.grid(pose)
        channels = Channels(self.box, len(self.labels), *working.on(grid))
        add_context(channels, self.forests[:-1], len(self.labels))
        forest = self.forests[-1]
        visits = forest.descend(channels)
        maps = forest.average(channels, visits, len(self.labels))
        maps *= channels.known
        vote = partial(self._landmarks, grid, visits, maps[-1])
        return Prediction(grid, pose, channels.known, channels.grey, maps[-1], maps[:-1], self.roles, vote)

    def _landmarks(
        self, grid: Grid, visits: list[tuple[np.ndarray, np.ndarray]], edges: np.ndarray
    ) -> PointSet:
        return PointSet(grid.to_points(self.forests[-1].landmarks(visits, edges)), self.landmark_names)

    def save(self, path: FilePath) -> None:
        from sonofuse.edges.model_file import write_model  # which imports this module

        write_model(self, path)

    def __repr__(self) -> str:
        unit = "pixels" if self.in_pixels else "mm"
        return (
            f"Model({self.box.ndim}D, labels {', '.join(map(str, self.labels))}, {len(self.forests)} forests, "
            f"working resolution {self.box.resolution:.3g} {unit}, landmarks {', '.join(self.landmark_names)})"
        )


def add_context(channels: Channels, forests: tuple[Forest, ...], regions: int) -> None:
    """Run the forests in turn, leaving each one's region probabilities in the channels for the next."""
    for forest in forests:
        channels.set_context(forest.average(channels, forest.descend(channels), regions)[:-1])
