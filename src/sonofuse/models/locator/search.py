"""A locator's candidates in one image, of which one is taken for the organ."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sonofuse.anatomy.pose import Pose
from sonofuse.models.locator.locator import Candidates, Contrast, Locator
from sonofuse.models.preprocessing import Preprocessed

_CONTENDER = 4.0  # a pose this close in confidence to the best deserves a look


@dataclass(frozen=True, eq=False)
class Search:
    locator: Locator
    contrast: Contrast
    candidates: Candidates
    ceiling: float
    """Of the confidence."""
    rank: int = 0

    @classmethod
    def from_image(cls, locator: Locator, seen: Preprocessed, size: float, near: Pose | None) -> Search:
        contrast = Contrast.from_image(seen, size)
        candidates = locator.search(contrast) if near is None else locator.settle(contrast, near)
        return cls(locator, contrast, candidates, seen.confidence_ceiling())

    @property
    def pose(self) -> Pose:
        return self.candidates.pose(self.rank)

    @property
    def confidence(self) -> float:
        return min(float(self.candidates.scores[self.rank]), self.ceiling)

    def near(self, pose: Pose) -> Search:
        return replace(self, candidates=self.locator.settle(self.contrast, pose), rank=0)

    def contenders(self) -> list[Search]:
        best, *others = (replace(self, rank=rank) for rank in range(min(3, len(self.candidates.scores))))
        return [other for other in others if other.confidence > best.confidence - _CONTENDER]
