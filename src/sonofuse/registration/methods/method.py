"""What a registration method is, and what it returns."""

from dataclasses import dataclass
from typing import Protocol

from sonofuse.core.transforms import Affine, Transform
from sonofuse.models.detection import Detection
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.registration.quality.estimate import Estimate


class Method(Protocol):
    """Its tuning constants are its fields, so that an ablation can pass `register` a copy with other values."""

    @property
    def name(self) -> str: ...

    def align(self, echo: Source, scan: Target, start: Affine | None, rigid: bool) -> Alignment:
        """Register from `start`. Without one: from any pose if the method can, or else from the headers."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """Its transforms map points of the echo to the scan."""

    method: Method
    """The one that did the work, which can go on to the next frame."""
    rigid: Affine
    transform: Transform
    estimate: Estimate
    echo: Detection | None = None
    scan: Detection | None = None
    """What the models saw, if the method used them."""
    wall_fit: tuple[Transform, Estimate] | None = None
    """If the method laid wall on wall: that fit, with the change of shape that a rigid result leaves out."""
    notes: tuple[str, ...] = ()
    rival: Affine | None = None
    """The best fit that is clearly another pose."""
