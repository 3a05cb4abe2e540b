"""Following a sequence through one frame whose walls were laid on the scan's.

Two frames of one echo share their shadows, their blur and their view of the valves, so they match far more
closely than either matches the scan. Above all they show how far the base has moved, which a stack of
slices that ends there does not.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from sonofuse.core.transforms import Affine, Chain, Transform
from sonofuse.models.detection import Detection
from sonofuse.registration.engine.bspline import Stiffness, fit_deformation
from sonofuse.registration.engine.rigid import refine_rigid
from sonofuse.registration.methods.anatomical.chambers import Chambers, ChamberTuning
from sonofuse.registration.methods.anatomical.evidence import anatomy, estimate_of
from sonofuse.registration.methods.anatomical.method import AnatomicalMethod
from sonofuse.registration.methods.anatomical.walls import WallTuning, stretches
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.methods.sides import Source
from sonofuse.registration.quality.estimate import Estimate

_BETWEEN_FRAMES = ChamberTuning(echo_step=(0.5, 0.6))
_WIDE = WallTuning(replace(WallTuning().similarity, power=5), cell=0.3)  # a beat must stay within a window


@dataclass(frozen=True, eq=False)
class Anchor:
    chambers: Chambers
    whole: bool
    """Whether all the chambers are followed, as in a view of a valve, or the LV alone."""
    scan: Detection
    to_scan: Transform
    estimate: Estimate
    """Of `to_scan`."""
    latest: Affine = field(default_factory=Affine)
    """From the last frame followed to this one."""

    stretch_cost: float = 0.1
    stiffness: Stiffness = field(default_factory=lambda: Stiffness(knots=0.33, bending=0.02, stretching=0.3))
    """With lengths in organ sizes."""

    @classmethod
    def from_alignment(cls, alignment: Alignment) -> Anchor | None:
        if not (alignment.echo and alignment.scan and alignment.wall_fit):
            return None
        seen = alignment.echo.prediction
        whole = len(seen.pools) > 1
        return cls(
            Chambers.from_prediction(seen, True, _BETWEEN_FRAMES, whole),
            whole,
            alignment.scan,
            *alignment.wall_fit,
        )

    def follow(self, echo: Source, rigid: bool) -> tuple[Alignment, Anchor]:
        """The next frame on the scan, and the anchor for the one after. Rivals and proportions were judged before."""
        frame = echo.detection
        chambers = Chambers.from_prediction(echo.fitted(frame.prediction), True, _BETWEEN_FRAMES, self.whole)
        freedoms = stretches(self.chambers.pose, self.stretch_cost, self.stretch_cost)
        level = chambers.level(self.chambers, _WIDE)
        linear = refine_rigid(
            chambers.coarse_level(self.chambers), self.latest, freedoms, iterations=8
        ).linear
        linear, match, *_ = refine_rigid(level, linear, freedoms, iterations=10)
        steps: tuple[Transform, ...] = linear, self.to_scan
        if not rigid:
            stiffness = self.stiffness.at_size(frame.pose.size)
            steps = fit_deformation([level], linear, echo.image.grid, stiffness, iterations=20), *steps
        transform = Chain(steps)
        own = self.estimate
        evidence = {"first_error": own.expected_error, "first_bound": own.error_bound, "frame_match": match}
        estimate = estimate_of(
            "following", evidence | anatomy(frame, self.scan, transform), self.scan.pose.size
        )
        if own.verdict != "good":  # a frame is no surer than the one that it is followed through
            is_alike = estimate.expected_error < 2 * own.expected_error
            blamed = own if is_alike else estimate
            estimate = replace(estimate.doubted(blamed.cause), loose=blamed.loose)
        return AnatomicalMethod().conclude(frame, self.scan, transform, estimate, rigid), replace(
            self, latest=linear
        )
