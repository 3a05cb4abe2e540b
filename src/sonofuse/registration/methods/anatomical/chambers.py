"""The anatomical method's representation: the models' chambers, and the grey values near their walls."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.anatomy.structures import AORTA, LA, PULMONARY, RA
from sonofuse.core.grid import Grid, bounding_box
from sonofuse.core.parallel import thread_map
from sonofuse.filters.phase import gradient, magnitude
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import gaussian
from sonofuse.models.detection import Prediction
from sonofuse.registration.engine.features import Features
from sonofuse.registration.engine.similarity import Level, LocalCorrelation
from sonofuse.registration.methods.anatomical.walls import Walls, WallTuning

_ATRIUM_IN_VIEW = 0.12  # of the cube of the heart's size: about a third of a usual left atrium
_MARGIN = 9  # voxels kept around what is fitted


@dataclass(frozen=True)
class ChamberTuning:
    coarse: LocalCorrelation = field(default=LocalCorrelation((0.25, 0.05, 0.2, 0.5), (0.1,) * 4, power=2))
    coarse_cell: float = 0.5
    """Its windows, in organ sizes."""
    valve_weights: tuple[float, ...] = (0.17, 0.12, 0.21, 0.5)
    """Of the channels in a view of a valve, at every level: its many chambers hold each other in place."""
    band: float = 2.0
    """How far from the walls points are compared: a standard deviation, in voxels."""
    grey_blur: float = 0.42
    echo_step: tuple[float, float] = (0.68, 0.42)
    scan_step: tuple[float, float] = (0.33, 0.38)
    """Where between wall and blood the boundary lies, and how wide the step is. In a scan it is nearer the
    wall's level, because trabeculae darken the edge of the cavity; an echo's wall spreads into the blood."""


_USUAL = ChamberTuning()


@dataclass(frozen=True, eq=False)
class Chambers:
    """Three channels of structures, of which no two neighbours share one, and how like blood each voxel looks."""

    pose: Pose
    blood: np.ndarray
    """The probability of any chamber or artery, on the fine grid."""
    wanted: np.ndarray
    fine: Features
    coarse: Features
    tuning: ChamberTuning
    weights: tuple[float, ...] | None
    """Of the channels, in place of a similarity's own."""

    @classmethod
    def from_pair(
        cls, echo: Prediction, scan: Prediction, scan_is_echo: bool, tuning: ChamberTuning = _USUAL
    ) -> list[Chambers]:
        """Against a stack that ends at the base, the LV is fitted alone: an echo shows little of the RV's wall."""
        atrium = scan.probability(LA * scan.is_heart).sum() * scan.grid.step.prod() / scan.pose.size**3
        whole = max(len(echo.pools), len(scan.pools)) > 1 or atrium > _ATRIUM_IN_VIEW
        return thread_map(
            lambda side: cls.from_prediction(*side, tuning, whole), [(echo, True), (scan, scan_is_echo)]
        )

    @classmethod
    def from_prediction(
        cls, prediction: Prediction, is_echo: bool, tuning: ChamberTuning = _USUAL, whole: bool = True
    ) -> Chambers:
        organ = prediction.probability(prediction.roles.cavity) + prediction.probability(
            prediction.roles.wall
        )
        organ = prediction.probabilities.sum(axis=0) if whole or not prediction.is_heart else organ
        box = bounding_box(organ >= min(0.3, organ.max()), _MARGIN)
        known, grey, grid = prediction.known[box].copy(), prediction.grey[box], prediction.grid.cropped(box)
        rows = *prediction.roles, *(row * prediction.is_heart for row in (LA, RA, AORTA, PULMONARY))
        cavity, wall, adjacent, left, right, aorta, trunk = (prediction.probability(row)[box] for row in rows)
        groups = cavity + right, adjacent + trunk + left, wall + aorta
        blood, weight = groups[0] + groups[1] + aorta, np.maximum(gaussian(known, 1), 1e-4)
        if not prediction.roles.wall or len(prediction.pools) > 1:
            wall = known * np.clip(4 * gaussian(blood, 2), 0, 1) * (1 - blood)
        likeness = _bloodness(grey, blood, wall, grid, *(tuning.echo_step if is_echo else tuning.scan_step))
        channels = [*(gaussian(group, 1) / weight for group in groups), gaussian(likeness, tuning.grey_blur)]
        share, halved = shrink(known, grid, 2 * grid.step[0])
        coarse = [gaussian(shrink(channel, grid, 2 * grid.step[0])[0], 0.7) for channel in channels]
        return cls(
            prediction.pose,
            gaussian(blood, 1) / weight,
            gaussian(organ[box], 2) > 0.06,
            Features.from_channels(channels, known, grid),
            Features.from_channels(coarse, share > 0.5, halved),
            tuning,
            tuning.valve_weights if len(prediction.pools) > 1 else None,
        )

    def coarse_level(self, scan: Chambers) -> Level:
        blood = gaussian(shrink(self.blood, self.fine.grid, self.coarse.grid.step[0])[0], 1.5)
        wanted = shrink(self.wanted, self.fine.grid, self.coarse.grid.step[0])[0] > 0
        band, cell = (
            _thinned(wanted & (blood > 0.04) & (blood < 0.9)),
            self.tuning.coarse_cell * self.pose.size,
        )
        return Level.from_band(self.coarse, band, cell, scan.coarse, self._weighted(self.tuning.coarse))

    def level(self, scan: Chambers, tuning: WallTuning) -> Level:
        band, cell = _thinned(self._band, tuning.sparse), tuning.cell * self.pose.size
        return Level.from_band(self.fine, band, cell, scan.fine, self._weighted(tuning.similarity))

    def walls_on(self, scan: Chambers, tuning: WallTuning) -> Walls:
        level, grid = self.level(scan, tuning), self.fine.grid
        voxels = np.rint(grid.to_indices(level.points)).astype(int)
        slopes = self._slopes[:, voxels[:, 2], voxels[:, 1], voxels[:, 0]]
        normals = (slopes / np.hypot(magnitude(slopes), 0.03)).T @ grid.direction.T
        return Walls.from_level(replace(level, normals=normals), scan.pose, tuning)

    @cached_property
    def _band(self) -> np.ndarray:
        near = gaussian(self.blood, (self.tuning.band**2 - 1) ** 0.5)
        return self.wanted & ((near > 0.06) | (self.fine.values[..., 2] > 0.15)) & (near < 0.94)

    @cached_property
    def _slopes(self) -> np.ndarray:
        return gradient(self.blood)

    def _weighted(self, similarity: LocalCorrelation) -> LocalCorrelation:
        return replace(similarity, weights=self.weights or similarity.weights)


def _thinned(mask: np.ndarray, sparse: bool = False) -> np.ndarray:
    """Half of a mask, as a chessboard, or an eighth: neighbours say much the same."""
    z, y, x = np.ix_(*(np.arange(side).astype(np.uint8) for side in mask.shape))
    return mask & ((z | y | x if sparse else z + y + x) % 2 == 0)


def _bloodness(
    grey: np.ndarray, blood: np.ndarray, wall: np.ndarray, grid: Grid, middle: float, width: float
) -> np.ndarray:
    """Grey values on a scale from the nearby wall, 0, to the nearby blood, 1, whichever is brighter.

    The scale saturates, so that neither an echo's specular lines nor an MR's fat outweigh the wall.
    """
    means, nearby = [], []
    for weights in wall**2, blood**2:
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
