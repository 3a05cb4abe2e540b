"""Following a sequence through one frame that was registered to the scan.

Two frames of one echo share their shadows, their blur and their view of the valves, so they match far more
closely than either matches the scan. Above all they show how far the base has moved, which a stack of
slices that ends there does not.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from sonofuse.core.grid import Grid
from sonofuse.core.transforms import Affine, Chain, Transform
from sonofuse.edges.sighting import Sighting
from sonofuse.registration import evidence
from sonofuse.registration.chambers import Chambers
from sonofuse.registration.deformation import Stiffness, fit_deformation
from sonofuse.registration.outcome import Outcome
from sonofuse.registration.regions import conclude, stretches
from sonofuse.registration.rigid import refine_rigid

_STRETCH_COST = 0.1
_KNOTS, _BENDING, _STRETCHING = 0.33, 0.02, 0.3  # as in `Stiffness`, with lengths in organ sizes


@dataclass(frozen=True, eq=False)
class Anchor:
    chambers: Chambers
    to_scan: Transform
    latest: Affine
    """From the last frame followed to this one."""

    @classmethod
    def of(cls, frame: Sighting, to_scan: Transform) -> Anchor:
        return cls(Chambers.of(frame.prediction, is_echo=True), to_scan, Affine())

    def follow(self, frame: Sighting, scan: Sighting, extent: Grid, *, rigid: bool) -> Outcome:
        """Register the next frame to the scan. Rival poses and the organ's proportions were judged at the anchor."""
        chambers, size = Chambers.of(frame.prediction, is_echo=True), frame.pose.size
        freedoms = stretches(self.chambers.prediction.pose, _STRETCH_COST, _STRETCH_COST)
        level = replace(chambers.fit_level(self.chambers), normals=None)
        linear = refine_rigid(chambers.search_level(self.chambers), self.latest, freedoms, iterations=8)
        linear = refine_rigid(level, linear, freedoms, iterations=10)
        steps: tuple[Transform, ...] = linear, self.to_scan
        if not rigid:
            stiffness = Stiffness(_KNOTS * size, _BENDING * size**2, _STRETCHING)
            steps = fit_deformation([level], linear, extent, stiffness, iterations=20), *steps
        transform = Chain(steps)
        checks = [*evidence.anatomy(frame, scan, transform), evidence.inliers(level.overlap(linear), linear)]
        return Outcome(
            conclude(transform, frame.pose, checks, rigid), frame, scan, anchor=replace(self, latest=linear)
        )
