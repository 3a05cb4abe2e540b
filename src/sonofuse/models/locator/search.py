"""What all detections that rest on a locator share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from sonofuse.anatomy.pose import Pose
from sonofuse.models.locator.locator import Candidates, Contrast, Locator
from sonofuse.models.preprocessing import Preprocessed

_CONTENDER = 4.0  # a pose this close in confidence to the best deserves a look


@dataclass(frozen=True, eq=False, kw_only=True)
class Search:
    """A locator's candidates in one image, of which one is taken for the organ. A subclass adds the maps."""

    seen: Preprocessed
    locator: Locator
    contrast: Contrast
    candidates: Candidates
    ceiling: float
    """Of the confidence."""
    rank: int = 0

    @classmethod
    def from_image(
        cls, locator: Locator, seen: Preprocessed, size: float, near: Pose | None, **own: Any
    ) -> Self:
        contrast = Contrast.from_image(seen, size)
        candidates = locator.search(contrast) if near is None else locator.settle(contrast, near)
        return cls(
            seen=seen,
            locator=locator,
            contrast=contrast,
            candidates=candidates,
            ceiling=seen.confidence_ceiling(),
            **own,
        )

    @property
    def pose(self) -> Pose:
        return self.candidates.pose(self.rank)

    @property
    def confidence(self) -> float:
        return min(float(self.candidates.scores[self.rank]), self.ceiling)

    def near(self, pose: Pose) -> Self:
        return replace(self, candidates=self.locator.settle(self.contrast, pose), rank=0)

    def contenders(self) -> Sequence[Self]:
        others = (
            replace(self, rank=rank)
            for rank in range(min(3, len(self.candidates.scores)))
            if rank != self.rank
        )
        return [other for other in others if other.confidence > self.confidence - _CONTENDER]
