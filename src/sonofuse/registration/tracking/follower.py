"""Following an echo from frame to frame."""

from dataclasses import dataclass
from typing import NamedTuple

from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.methods.sides import Source
from sonofuse.registration.plan import Plan
from sonofuse.registration.quality.estimate import Estimate, severity
from sonofuse.registration.tracking.anchor import Anchor

BLANK = "The frame is blank. Check the probe's contact, or the export."
_PATIENCE = 8  # frames between two searches, for as long as following is in doubt


class Step(NamedTuple):
    alignment: Alignment
    frame: Source
    anchor: Anchor | None = None
    """The frame that this one was followed through."""


@dataclass(eq=False)
class Follower:
    """Starts each frame from the last that did not fail, and searches afresh where that goes wrong."""

    plan: Plan
    last: Step | None = None
    _wait: int = 0

    def step(self, echo: Image) -> Alignment:
        if echo.volume.min() == echo.volume.max():
            pose = self.last.alignment.rigid if self.last else self.plan.start or Affine()
            return Alignment(
                self.plan.method,
                pose,
                pose,
                Estimate.unrelated(float((echo.grid.step * echo.grid.size).mean()), BLANK),
            )
        self._wait -= 1
        step = self._follow(echo, self.last) if self.last else None
        if step is None or _severity(step) > (self._wait > 0):
            fresh = Step(self.plan.align(source := self.plan.source(echo)), source)
            step, self._wait = (
                min(step or fresh, fresh, key=lambda one: one.alignment.estimate.error_bound),
                _PATIENCE,
            )
        if step.alignment.estimate.verdict != "failed":
            self.last = step
        return step.alignment

    def _follow(self, echo: Image, last: Step) -> Step:
        before, plan = last.alignment, self.plan
        if anchor := last.anchor or Anchor.from_alignment(before, last.frame):
            source = plan.source(echo, anchor.latest_pose)
            alignment, anchor = anchor.follow(source, plan.rigid)
            return Step(alignment, source, anchor)
        source = plan.source(echo, before.echo.pose if before.echo else None)
        return Step(before.method.align(source, plan.scan, before.rigid, plan.rigid), source)


def _severity(step: Step) -> int:
    return severity(step.alignment.estimate.verdict)
