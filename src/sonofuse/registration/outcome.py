"""An alignment, with what it was made from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sonofuse.core.transforms import Transform
from sonofuse.edges.sighting import Sighting
from sonofuse.registration.verdict import Alignment

if TYPE_CHECKING:
    from sonofuse.registration.tracking import Anchor


@dataclass(frozen=True, eq=False)
class Outcome:
    alignment: Alignment
    echo: Sighting | None = None
    scan: Sighting | None = None
    """What the models saw, if the method used them."""
    notes: tuple[str, ...] = ()
    fitted: Transform | None = None
    """The transform with its change of shape, which a rigid alignment leaves out."""
    anchor: Anchor | None = None
    """The frame that this one was followed from."""
