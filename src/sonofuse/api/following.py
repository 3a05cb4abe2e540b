"""Following an echo from frame to frame, and finding the frame that shows the scan's phase."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.progress import Progress
from sonofuse.core.transforms import Affine
from sonofuse.filters.field_of_view import erode, find_cone
from sonofuse.filters.phase import gradient
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import gaussian
from sonofuse.registration.outcome import Outcome
from sonofuse.registration.target import Target
from sonofuse.registration.verdict import VERDICTS, Alignment, Check

_PATIENCE = 8  # frames between two searches, for as long as following is in doubt
_WIDEST_STRIDE = 6  # frames: about a quarter of a heartbeat
_ACROSS = 64  # voxels, where grey values are compared
_BLANK = Check("contrast", 0, 1, 0.5, "The frame is blank. Check the probe's contact, or the export.")


@dataclass(eq=False)
class Follower:
    """Starts each frame from the last, and searches afresh where that goes wrong."""

    target: Target
    start: Affine | None
    rigid: bool
    last: Outcome | None = None
    _wait: int = 0

    def step(self, echo: Image) -> Outcome:
        if echo.volume.min() == echo.volume.max():
            pose = self.last.alignment.rigid if self.last else self.start or Affine()
            return Outcome(Alignment(self.target.method, pose, pose, (_BLANK,)))
        self._wait -= 1
        outcome = self.last and self._follow(echo, self.last)
        if outcome is None or _gravity(outcome) > (self._wait > 0):
            fresh = self.target.align(echo, self.start, self.rigid)
            outcome, self._wait = min(outcome or fresh, fresh, key=_gravity), _PATIENCE
        if outcome.alignment.verdict != "failed":
            self.last = outcome
        return outcome

    def _follow(self, echo: Image, last: Outcome) -> Outcome:
        """Following weighs no rival poses, so a doubt about those stays until the next search."""
        outcome = self.target.follow(echo, last, self.rigid)
        own = outcome.alignment.checks
        kept = [check for check in last.alignment.checks if all(check.name != new.name for new in own)]
        return replace(outcome, alignment=replace(outcome.alignment, checks=(*own, *kept)))


def follow_sequence(sequence: Image, follower: Follower, progress: Progress) -> Iterator[Alignment]:
    for index in range(sequence.frames):
        progress("Tracking", index / sequence.frames)
        yield follower.step(sequence.frame(index)).alignment


def best_frame(sequence: Image, target: Target, start: Affine | None, progress: Progress) -> int:
    """Try every few frames, then those around the best. A rigid fit leaves the heartbeat's own change."""
    count, follower, anchor = sequence.frames, Follower(target, start, rigid=True), None
    stride, ranks = min(round((count / 2) ** 0.5), _WIDEST_STRIDE), dict[int, tuple[bool, bool, float]]()
    indices, best, expected = list(range(0, count, stride)), 0, count / stride + 4
    while indices:
        for index in indices:
            progress("Choosing the frame", min(1, len(ranks) / expected))
            frame = sequence.frame(index)
            ranks[index] = _rank(frame, follower.step(frame), target)
            if ranks[index] <= ranks[best]:
                best, anchor = index, follower.last
        follower.last, stride = anchor, -(-stride // 2)
        indices = [
            index for index in (best - stride, best + stride) if 0 <= index < count and index not in ranks
        ]
    return best


def _rank(frame: Image, outcome: Outcome, target: Target) -> tuple[bool, bool, float]:
    """Lowest is best. The two mismatches do not compare, so frames that a model could read come first."""
    if _BLANK in outcome.alignment.checks:
        mismatch = np.inf
    elif outcome.echo is None:
        mismatch = _grey_mismatch(frame, target.scan, outcome.alignment.rigid)
    else:
        mismatch = _cavity_mismatch(outcome)
    return outcome.alignment.verdict == "failed", outcome.echo is None, mismatch


def _gravity(outcome: Outcome) -> int:
    return VERDICTS.index(outcome.alignment.verdict)


def _cavity_mismatch(outcome: Outcome) -> float:
    """How much the two cavities differ in volume, where both images see them."""
    assert outcome.echo and outcome.scan
    echo, scan = outcome.echo.prediction, outcome.scan.prediction
    cavity, known = (
        resample(volume, scan.grid, echo.grid, outcome.alignment.rigid)
        for volume in (scan.region(scan.roles.core), scan.known)
    )
    both = echo.known & (known > 0.5)
    return abs(float(np.log((echo.region(echo.roles.core)[both].sum() + 1) / (cavity[both].sum() + 1))))


def _grey_mismatch(echo: Image, scan: Image, pose: Affine) -> float:
    """How far from parallel the two images' slopes are, whichever of blood and wall is the brighter."""
    step = float((echo.grid.step * echo.grid.size).prod() ** (1 / 3) / _ACROSS)
    voxels, grid = shrink(echo.volume, echo.grid, step)
    other = resample(*shrink(scan.volume, scan.grid, step), grid, pose, outside=np.nan)
    both = erode(find_cone(Image(voxels, grid)) & np.isfinite(other), 2)
    if not both.any():
        return 1.0
    slopes = [
        gradient(gaussian(volume, 0.8))[:, both].astype(float) for volume in (voxels, np.nan_to_num(other))
    ]
    first, second = ((slope**2).sum(axis=0) + 1e-30 for slope in slopes)
    weights = 1 / ((first + 4 * first.mean()) * (second + 4 * second.mean()))  # no one strong edge may decide
    return 1 - float(weights @ (slopes[0] * slopes[1]).sum(axis=0) ** 2 / (weights @ (first * second)))
