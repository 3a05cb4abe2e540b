"""The anatomical method's representation: the models' chambers, and the grey values near their walls."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.filters.phase import gradient, magnitude
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import gaussian
from sonofuse.models.detection import Prediction
from sonofuse.registration.engine.features import Features
from sonofuse.registration.engine.rigid import Stretch
from sonofuse.registration.engine.similarity import Level, LocalCorrelation


@dataclass(frozen=True)
class ChamberTuning:
    # Chambers cannot be mistaken for each other, so they lead the search. But a forest rounds off the bumps
    # that stop one smooth chamber sliding in another, so grey values lead the fit.
    search: LocalCorrelation = field(
        default=LocalCorrelation((0.17, 0.17, 0.17, 0.49), (0.1, 0.1, 0.1, 0.1), power=2)
    )
    fit: LocalCorrelation = field(
        default=LocalCorrelation((0.12, 0.04, 0.12, 0.72), (0.1, 0.1, 0.1, 0.05), power=4)
    )
    search_cell: float = 0.5
    fit_cell: float = 0.26
    """The similarities' windows, in organ sizes."""
    band: float = 2.0
    """How far from the walls points are compared: a standard deviation, in voxels."""
    grey_blur: float = 0.42
    echo_step: tuple[float, float] = (0.45, 0.4)
    scan_step: tuple[float, float] = (0.25, 0.32)
    """Where between wall and blood the boundary lies, and how wide the step is. In a scan it is nearer the
    wall's level, because trabeculae darken the edge of the cavity."""
    stretch_costs: tuple[float, float] = (1.0, 5.0)
    """Across and along the long axis: a heart narrows far more than it shortens."""
    wall_offset: bool = True
    """Whether the fit allows for the two modalities placing a wall differently."""


_USUAL = ChamberTuning()


@dataclass(frozen=True, eq=False)
class Chambers:
    """Four channels: the cavity, the adjacent one, the cavity with its wall, and how like blood each voxel looks."""

    prediction: Prediction
    fine: Features
    coarse: Features
    tuning: ChamberTuning

    @classmethod
    def from_prediction(
        cls, prediction: Prediction, is_echo: bool, tuning: ChamberTuning = _USUAL
    ) -> Chambers:
        cavity, wall, adjacent = (prediction.probability(role) for role in prediction.roles)
        known, grid = prediction.known, prediction.grid
        weight = np.maximum(gaussian(known, 1), 1e-4)
        channels = [gaussian(region, 1) / weight for region in (cavity, adjacent, cavity + wall)]
        channels.append(
            gaussian(
                _bloodness(prediction, *(tuning.echo_step if is_echo else tuning.scan_step)), tuning.grey_blur
            )
        )
        share, halved = shrink(known, grid, 2 * grid.step[0])
        coarse = [gaussian(shrink(channel, grid, 2 * grid.step[0])[0], 0.7) for channel in channels]
        return cls(
            prediction,
            Features.from_channels(channels, known, grid),
            Features.from_channels(coarse, share > 0.5, halved),
            tuning,
        )

    def search_level(self, scan: Chambers) -> Level:
        blood = gaussian(self.coarse.values[..., 0] + self.coarse.values[..., 1], 1.3)
        band = _every_other((blood > 0.04) & (blood < 0.9))
        return Level.from_band(
            self.coarse,
            band,
            self.tuning.search_cell * self.prediction.pose.size,
            scan.coarse,
            self.tuning.search,
        )

    def fit_level(self, scan: Chambers) -> Level:
        grid, blood = self.fine.grid, self.fine.values[..., 0] + self.fine.values[..., 1]
        near = gaussian(blood, (self.tuning.band**2 - 1) ** 0.5)
        band = _every_other((near > 0.06) & (near < 0.94))
        level = Level.from_band(
            self.fine, band, self.tuning.fit_cell * self.prediction.pose.size, scan.fine, self.tuning.fit
        )
        if not self.tuning.wall_offset:
            return level
        voxels = np.rint(grid.to_indices(level.points)).astype(int)
        slopes = gradient(blood)[:, voxels[:, 2], voxels[:, 1], voxels[:, 0]]
        return replace(level, normals=(slopes / np.hypot(magnitude(slopes), 0.03)).T @ grid.direction.T)


def stretches(pose: Pose, radial_cost: float, axial_cost: float) -> list[Stretch]:
    """The freedom to change size across and along the long axis, as a heartbeat does."""
    along = np.outer(pose.axes[:, 2], pose.axes[:, 2])
    return [Stretch(np.eye(3) - along, radial_cost), Stretch(along, axial_cost)]


def wall_points(pose: Pose) -> np.ndarray:
    """Six points about as far from the centre as the cavity's wall is."""
    return pose.frame(np.vstack([np.eye(3), -np.eye(3)]) * (0.45, 0.45, 0.6) * pose.size)


def _every_other(mask: np.ndarray) -> np.ndarray:
    """Half of a mask, as a chessboard: neighbours say much the same."""
    return mask & (sum(np.indices(mask.shape, np.uint8, sparse=True)) % 2 == 0)


def _bloodness(prediction: Prediction, middle: float, width: float) -> np.ndarray:
    """Grey values on a scale from the nearby wall, 0, to the nearby blood, 1, whichever is brighter.

    The scale saturates, so that neither an echo's specular lines nor an MR's fat outweigh the wall.
    """
    grey, grid = prediction.grey, prediction.grid
    cavity, wall, adjacent = (prediction.probability(role) for role in prediction.roles)
    if not prediction.roles.wall:
        wall = prediction.known * np.clip(4 * gaussian(cavity, 2), 0, 1) * (1 - cavity)
    means, nearby = [], []
    for weights in wall**2, (cavity + adjacent) ** 2:
        (total, coarse), (share, _) = (
            shrink(part, grid, 3 * grid.step[0]) for part in (grey * weights, weights)
        )
        means.append(total.sum() / (share.sum() + 1e-6))
        nearby.append((gaussian(total, 1.7) + 0.01 * means[-1]) / (gaussian(share, 1.7) + 0.01))
    contrast = means[1] - means[0] or 1.0
    span = contrast * np.maximum(
        (nearby[1] - nearby[0]) / contrast, 0.35
    )  # a shadow's noise is not stretched
    zero, gain = (
        resample(level, coarse, grid, outside=None)
        for level in (nearby[0] + middle * span, 1 / (width * span))
    )
    return np.tanh((grey - zero) * gain) / 2 + 0.5
