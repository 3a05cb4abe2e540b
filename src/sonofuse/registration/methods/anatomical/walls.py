"""Fitting one pose: the echo's walls on the scan's, with freedom for a heartbeat and for how each shows a wall."""

from dataclasses import dataclass, field, replace

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.transforms import Affine
from sonofuse.registration.engine.rigid import RigidFit, Stretch, WallOffsets, refine_rigid
from sonofuse.registration.engine.similarity import Level, LocalCorrelation


@dataclass(frozen=True)
class WallTuning:
    """Lengths are in organ sizes.

    A model rounds off the bumps that stop one smooth chamber sliding in another, and draws walls that it cannot see,
    so grey values lead. In small windows, a wall pulls only as far as the echo shows a step there, and the high
    power leaves the pose to those whose shape matches closely.
    """

    similarity: LocalCorrelation = field(
        default=LocalCorrelation((0.1, 0.06, 0.08, 0.76), (0.1, 0.1, 0.1, 0.05), power=10)
    )
    cell: float = 0.13
    sparse: bool = False
    """Whether one voxel in eight is compared, or one in two."""
    iterations: int = 25
    stretch_costs: tuple[float, float] = (8.0, 15.0)
    """Across and along the long axis: a heart narrows more than it shortens."""
    offset_modes: int = 20
    offset_reach: float = 0.45
    offset_cost: float = 2e-4
    overlap_power: float = 0.1
    """A score is multiplied by the share of its points that the scan covers, to this power."""
    contraction_ease: float = 30.0
    contraction_gain: float = 1.03
    """The best fit is made again with its size held back that many times less. If its score then grows by this
    factor, the change is a heartbeat."""


@dataclass(frozen=True, eq=False)
class Walls:
    level: Level
    offsets: WallOffsets
    scan: Pose
    tuning: WallTuning

    @classmethod
    def from_level(cls, level: Level, scan: Pose, tuning: WallTuning) -> Walls:
        reach = tuning.offset_reach * scan.size
        return cls(
            level, WallOffsets.smooth(level, reach, tuning.offset_modes, tuning.offset_cost), scan, tuning
        )

    def fit(self, start: Affine, ease: float = 1.0) -> RigidFit:
        radial, axial = self.tuning.stretch_costs
        freedoms = stretches(self.scan, radial / ease, axial / ease**0.5)
        found = refine_rigid(self.level, start, freedoms, self.tuning.iterations, self.offsets)
        return found._replace(score=found.score * found.covered**self.tuning.overlap_power)

    def let_go(self, held: RigidFit) -> RigidFit:
        """Small changes of size are mostly error, and are held back. A large one is a heartbeat."""
        eased = self.fit(held.linear, self.tuning.contraction_ease)
        return eased if eased.score > self.tuning.contraction_gain * held.score else held

    def as_scan_shows(self, fit: RigidFit) -> Level:
        """With the echo's walls moved by their offsets."""
        level = self.level
        assert level.normals is not None
        return replace(level, points=level.points + fit.offsets[level.cell_of, None] * level.normals)


def stretches(pose: Pose, radial_cost: float, axial_cost: float) -> list[Stretch]:
    """The freedom to change size across and along the long axis, as a heartbeat does."""
    along = np.outer(pose.axes[:, 2], pose.axes[:, 2])
    return [Stretch(np.eye(3) - along, radial_cost), Stretch(along, axial_cost)]
