"""The default method's representation: the models' regions, and the grey values near their walls."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sonofuse.edges.model import Prediction
from sonofuse.filters.phase import gradient, magnitude
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import gaussian
from sonofuse.registration.maps import Maps
from sonofuse.registration.similarity import Level, LocalCorrelation

# Regions cannot be mistaken for each other, so they lead the search. But a forest rounds off the bumps that
# stop one smooth chamber sliding in another, so grey values lead the fit.
_SEARCH = LocalCorrelation(weights=(0.17, 0.17, 0.17, 0.49), floors=(0.1, 0.1, 0.1, 0.1), power=2)
_FIT = LocalCorrelation(weights=(0.12, 0.04, 0.12, 0.72), floors=(0.1, 0.1, 0.1, 0.05), power=4)
_SEARCH_CELL, _FIT_CELL = 0.5, 0.26  # in organ sizes
_BAND = 2.0  # voxels, as a standard deviation
_SHARPNESS = 0.42
# Where between wall and blood the boundary lies, and how wide the step is. In a scan it is nearer the
# wall's level, because trabeculae darken the edge of the cavity.
_ECHO_STEP, _SCAN_STEP = (0.45, 0.4), (0.25, 0.32)


@dataclass(frozen=True, eq=False)
class Chambers:
    """Four channels: the core, its neighbour, the core with its wall, and how like blood each voxel looks."""

    prediction: Prediction
    fine: Maps
    coarse: Maps

    @classmethod
    def of(cls, prediction: Prediction, is_echo: bool) -> Chambers:
        core, wall, neighbour = (prediction.region(role) for role in prediction.roles)
        known, grid = prediction.known, prediction.grid
        weight = np.maximum(gaussian(known, 1), 1e-4)
        channels = [gaussian(region, 1) / weight for region in (core, neighbour, core + wall)]
        channels.append(
            gaussian(_bloodness(prediction, *(_ECHO_STEP if is_echo else _SCAN_STEP)), _SHARPNESS)
        )
        share, halved = shrink(known, grid, 2 * grid.step[0])
        coarse = [gaussian(shrink(channel, grid, 2 * grid.step[0])[0], 0.7) for channel in channels]
        return cls(prediction, Maps.of(channels, known, grid), Maps.of(coarse, share > 0.5, halved))

    def search_level(self, scan: Chambers) -> Level:
        blood = gaussian(self.coarse.values[..., 0] + self.coarse.values[..., 1], 1.3)
        band = _every_other((blood > 0.04) & (blood < 0.9))
        return Level.of(self.coarse, band, _SEARCH_CELL * self.prediction.pose.size, scan.coarse, _SEARCH)

    def fit_level(self, scan: Chambers) -> Level:
        grid, blood = self.fine.grid, self.fine.values[..., 0] + self.fine.values[..., 1]
        near = gaussian(blood, (_BAND**2 - 1) ** 0.5)
        band = _every_other((near > 0.06) & (near < 0.94))
        level = Level.of(self.fine, band, _FIT_CELL * self.prediction.pose.size, scan.fine, _FIT)
        voxels = np.rint(grid.to_indices(level.points)).astype(int)
        slopes = gradient(blood)[:, voxels[:, 2], voxels[:, 1], voxels[:, 0]]
        return replace(level, normals=(slopes / np.hypot(magnitude(slopes), 0.03)).T @ grid.direction.T)


def _every_other(mask: np.ndarray) -> np.ndarray:
    """Half of a mask, as a chessboard: neighbours say much the same."""
    return mask & (sum(np.indices(mask.shape, np.uint8, sparse=True)) % 2 == 0)


def _bloodness(prediction: Prediction, middle: float, width: float) -> np.ndarray:
    """Grey values on a scale from the nearby wall, 0, to the nearby blood, 1, whichever is brighter.

    The scale saturates, so that neither an echo's specular lines nor an MR's fat outweigh the wall.
    """
    grey, grid = prediction.grey, prediction.grid
    core, wall, neighbour = (prediction.region(role) for role in prediction.roles)
    if not prediction.roles.wall:
        wall = prediction.known * np.clip(4 * gaussian(core, 2), 0, 1) * (1 - core)
    means, nearby = [], []
    for weights in wall**2, (core + neighbour) ** 2:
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
