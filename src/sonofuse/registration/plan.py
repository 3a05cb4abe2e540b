"""A scan and the options for registering echoes to it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sonofuse.anatomy.pose import Pose
from sonofuse.core.image import Image
from sonofuse.core.provenance import Provenance
from sonofuse.core.transforms import Affine
from sonofuse.models.model import Model
from sonofuse.registration.methods.method import Alignment, Method
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.registration.point_pairs import Pairs


@dataclass(frozen=True, eq=False)
class Plan:
    scan: Target
    method: Method
    echo_model: Model | None
    start: Affine | None
    """None to search."""
    rigid: bool
    provenance: Provenance
    """Of the models and the start."""
    echo_mask: Image | None = None
    pairs: Pairs | None = None
    """Those that the start is the fit of."""

    def source(self, echo: Image, near: Pose | None = None) -> Source:
        return Source(echo, self.echo_model, self.echo_mask, near, self.pairs)

    def align(self, echo: Source) -> Alignment:
        return self.method.align(echo, self.scan, self.start, self.rigid)

    @property
    def options(self) -> dict[str, Any]:
        """As a result records them."""
        start = "auto" if self.start is None else self.start.matrix
        return {
            "method": self.method.name,
            "modality": self.scan.modality,
            "rigid": self.rigid,
            "start": start,
            "mask": "echo" if self.echo_mask else "scan" if self.scan.mask else None,
        }


@contextmanager
def timed(timings: dict[str, float], step: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    timings[step] = time.perf_counter() - began
