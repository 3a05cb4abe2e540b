"""A trained edge model, and what it sees in an image."""

from __future__ import annotations

from dataclasses import dataclass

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
    landmarks: PointSet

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
        visits = self.forests[-1].descend(channels)
        maps = self.forests[-1].average(channels, visits, len(self.labels)) * channels.known
        landmarks = PointSet(
            grid.to_points(self.forests[-1].landmarks(visits, maps[-1])), self.landmark_names
        )
        return Prediction(
            grid, pose, channels.known, channels.grey, maps[-1], maps[:-1], self.roles, landmarks
        )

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
