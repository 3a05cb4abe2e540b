"""The constants that the intensity methods share. Lengths are in sizes of the echo's field of view, unless marked."""

from dataclasses import dataclass, field

from sonofuse.registration.engine.bspline import Stiffness


@dataclass(frozen=True)
class IntensityTuning:
    # The working images.
    finest_mm: float = 0.8
    """About what echo and scan both resolve."""
    voxels: tuple[int, int] = (48, 60)
    """The least and the most across the field of view."""

    # The search.
    reach: float = 0.6
    longest_reach_mm: float = 35.0
    turn_degrees: float = 10.5
    """The step of a close packing of rotations, which reaches 2.8 steps."""
    most_points: int = 1500
    shortlist: int = 14
    """The rotations that are tried on all the points."""
    candidates: int = 5
    distinct: float = 0.15
    overlap_power: float = 0.75
    """A score is multiplied by the share of its points that the scan covers, to this power."""

    # The fit.
    block_voxels: int = 9
    block_shifts: int = 2
    """The voxels that a block may move in a discrete search."""
    stiffness: Stiffness = field(default_factory=lambda: Stiffness(knots=0.3, bending=0.01, stretching=0.3))
    echo_firmness: float = 5.0
    """Two echoes score higher, so their shadows and speckle pull harder on the deformation."""
