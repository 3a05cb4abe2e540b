"""Following an echo from frame to frame."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.plan import Plan
from sonofuse.registration.quality.verdict import Check, severity
from sonofuse.registration.tracking.anchor import Anchor

BLANK = Check("contrast", 0, 1, 0.5, "The frame is blank. Check the probe's contact, or the export.")
_PATIENCE = 8  # frames between two searches, for as long as following is in doubt


class Step(NamedTuple):
    alignment: Alignment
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
            return Alignment(self.plan.method, pose, pose, (BLANK,))
        self._wait -= 1
        step = self._follow(echo, self.last) if self.last else None
        if step is None or _severity(step) > (self._wait > 0):
            fresh = Step(self.plan.align(echo))
            step, self._wait = min(step or fresh, fresh, key=_severity), _PATIENCE
        if step.alignment.verdict != "failed":
            self.last = step
        return step.alignment

    def _follow(self, echo: Image, last: Step) -> Step:
        before, plan = last.alignment, self.plan
        source = plan.source(echo, before.echo.pose if before.echo else None)
        if anchor := last.anchor or Anchor.from_alignment(before):
            found, anchor = anchor.follow(source, plan.rigid)
        else:
            found = before.method.align(source, plan.scan, before.rigid, plan.rigid)
        # Following weighs no rival poses, so a doubt about those stays until the next search.
        kept = [check for check in before.checks if all(check.name != new.name for new in found.checks)]
        return Step(replace(found, checks=(*found.checks, *kept)), anchor)


def _severity(step: Step) -> int:
    return severity(step.alignment.verdict)
