"""Following a sequence through one frame whose walls were laid on the scan's.

Two frames of one echo share their shadows, their blur and their view of the valves, so they match far more
closely than either matches the scan, and by their grey values alone: no model looks at a frame unless it is asked
for. Above all they show how far the base has moved, which a stack of slices that ends there does not.
"""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, Chain, Transform, distance, fit_rigid
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.morphology import erode
from sonofuse.filters.regrid import covering
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import gaussian
from sonofuse.models.detection import Detection
from sonofuse.registration.engine.bspline import Stiffness, fit_deformation
from sonofuse.registration.engine.features import Features
from sonofuse.registration.engine.rigid import refine_rigid
from sonofuse.registration.engine.similarity import Level, LocalCorrelation
from sonofuse.registration.methods.anatomical.chambers import Chambers
from sonofuse.registration.methods.anatomical.method import AnatomicalMethod, rigid_part
from sonofuse.registration.methods.anatomical.walls import WallTuning, stretches
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.methods.sides import Source
from sonofuse.registration.quality.calibration import estimate_from
from sonofuse.registration.quality.estimate import Estimate


@dataclass(frozen=True)
class FollowingTuning:
    """Lengths are in organ sizes."""

    step: float = 0.028
    margin: float = 0.25
    """Around the walls, within which a frame is looked at."""
    blurs: tuple[float, float] = (0.05, 0.015)
    """For the rough fit and the fine one."""
    similarity: LocalCorrelation = field(default=LocalCorrelation((1.0,), (0.12,), power=4))
    cell: float = 0.24
    """A beat must stay within a window."""
    stretch_cost: float = 0.1
    stiffness: Stiffness = field(default_factory=lambda: Stiffness(knots=0.33, bending=0.05, stretching=0.7))
    iterations: tuple[int, int, int] = (6, 8, 12)
    """Of the rough fit, the fine one and the deformation."""


_USUAL = FollowingTuning()


@dataclass(frozen=True, eq=False)
class Anchor:
    levels: tuple[Level, ...]
    """Rough, then fine: points near this frame's walls, and its own grey values as what to lay another frame on."""
    echo: Detection
    scan: Detection
    to_scan: Transform
    estimate: Estimate
    """Of `to_scan`."""
    tuning: FollowingTuning
    latest: Affine = field(default_factory=Affine)
    """From the last frame followed to this one."""

    @classmethod
    def from_alignment(
        cls, alignment: Alignment, echo: Source, tuning: FollowingTuning = _USUAL
    ) -> Anchor | None:
        if not (alignment.echo and alignment.scan and alignment.wall_fit):
            return None
        seen = alignment.echo.prediction
        chambers = Chambers.from_prediction(echo.fitted(seen), True, whole=len(seen.pools) > 1)
        bands = chambers.coarse_level(chambers), chambers.level(chambers, WallTuning(cell=tuning.cell))
        levels = tuple(
            replace(band, scan=grey, similarity=tuning.similarity)
            for band, grey in zip(
                bands, _grey_pyramid(echo.image, bands[0].points, seen.pose.size, tuning), strict=True
            )
        )
        return cls(levels, alignment.echo, alignment.scan, *alignment.wall_fit, tuning)

    @property
    def latest_pose(self) -> Pose:
        """Of the organ, in the last frame followed."""
        walls = self.echo.prediction.wall_points
        return self.echo.pose.moved(fit_rigid(walls, self.latest.inverse()(walls)))

    def follow(self, echo: Source, rigid: bool) -> tuple[Alignment, Anchor]:
        """The next frame on the scan, and the anchor for the one after. Rivals and proportions were judged before."""
        tuning, pose = self.tuning, self.echo.prediction.pose
        freedoms = stretches(pose, tuning.stretch_cost, tuning.stretch_cost)
        pyramid = _grey_pyramid(echo.image, self.latest.inverse()(self.levels[0].points), pose.size, tuning)

        def placed(stage: int, start: Affine) -> tuple[Level, Affine]:
            own, grey = self.levels[stage], pyramid[stage]
            points = start.inverse()(own.points)
            return replace(own, points=points, values=grey.at(points)[0]).only(grey.covers(points)), start

        rough = refine_rigid(*placed(0, self.latest), freedoms, tuning.iterations[0]).linear
        # Blurred, the haze that stays with the probe can outweigh the walls that move.
        level, start = max(
            placed(1, self.latest),
            placed(1, rough),
            key=lambda one: refine_rigid(one[0], one[1], iterations=0).score,
        )
        linear, match, covered, _ = refine_rigid(level, start, freedoms, tuning.iterations[1])
        steps: tuple[Transform, ...] = linear, self.to_scan
        if not rigid:
            stiffness = tuning.stiffness.at_size(pose.size)
            steps = (
                fit_deformation([level], linear, echo.image.grid, stiffness, iterations=tuning.iterations[2]),
                *steps,
            )
        transform, probes = Chain(steps), linear.inverse()(self.echo.prediction.wall_points)
        evidence = {
            "frame_match": match,
            "overlap": covered * len(level.points) / max(len(self.levels[1].points), 1),
            "contraction": distance(fit_rigid(probes, transform(probes)), transform, probes),
            "frame_step": distance(linear, self.latest, probes),
            "chambers": len(self.echo.prediction.pools),
        }
        estimate, seen = self._estimate(evidence), cast(Detection, _Deferred(echo))
        found = Alignment(
            AnatomicalMethod(), Affine(), transform, estimate, seen, self.scan, (transform, estimate)
        )
        return rigid_part(found, probes, rigid), replace(self, latest=linear)

    def _estimate(self, evidence: dict[str, float]) -> Estimate:
        own = self.estimate
        first = {"first_error": own.expected_error, "first_bound": own.error_bound}
        estimate = estimate_from("following", first | evidence, self.scan.pose.size)
        if own.verdict == "good":
            return estimate
        # A frame is no surer than the one that it is followed through.
        blamed = own if estimate.expected_error < 2 * own.expected_error else estimate
        return replace(estimate.doubted(blamed.cause), loose=blamed.loose)


@dataclass(frozen=True)
class _Deferred:
    """A frame's detection, which is made when any part of it is first read."""

    frame: Source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # as copy and pickle ask, before there is a frame
            raise AttributeError(name)
        return getattr(self.frame.detection, name)


def _grey_pyramid(image: Image, walls: np.ndarray, size: float, tuning: FollowingTuning) -> list[Features]:
    """Rough, then fine: the grey values around some points, in units of their own spread."""
    step, corners = tuning.step * size, np.array(list(np.ndindex(2, 2, 2))) * 2 - 1
    reach = tuning.margin * size * corners @ image.grid.direction.T
    box = covering((walls[::10, None] + reach).reshape(-1, 3) if len(walls) else reach, image.grid, step)
    small, grid = shrink(image.volume, image.grid, step)
    overview = Image(*shrink(small, grid, 2 * step))
    cone = find_cone(overview)
    if image.field_of_view is not None:
        cone &= resample(image.field_of_view, image.grid, overview.grid) > 0.7
    # The voxels of the rim are partly blank, and are left out too.
    known = resample(erode(cone), overview.grid, box) > 0.3
    grey = resample(small, grid, box)
    some = grey[::2, ::2, ::2][known[::2, ::2, ::2]]
    grey *= known / np.float32(some.std() + 1e-20 if some.size else 1)
    (halved, coarse), (share, _) = (shrink(volume, box, 2 * step) for volume in (grey, known))

    def features(values: np.ndarray, weights: np.ndarray, on: Grid, blur: float) -> Features:
        total, weight = (gaussian(volume, blur * size / on.step[0]) for volume in (values, weights))
        return Features((total / (weight + np.float32(1e-4)))[..., None], weights > 0.5, on)

    return [features(halved, share, coarse, tuning.blurs[0]), features(grey, known, box, tuning.blurs[1])]
