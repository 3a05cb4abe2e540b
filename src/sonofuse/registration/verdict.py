"""Whether to trust a registration, from evidence other than the similarity that it optimised."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sonofuse.core.transforms import Affine, Transform

Verdict = Literal["good", "doubtful", "failed"]
VERDICTS: tuple[Verdict, ...] = ("good", "doubtful", "failed")


@dataclass(frozen=True)
class Check:
    """One piece of evidence. It is bad beyond `doubtful`, on the side where `failed` lies."""

    name: str
    value: float
    doubtful: float
    failed: float
    problem: str
    """What it means if the check does not pass, and what the user can do, in plain words."""

    @property
    def verdict(self) -> Verdict:
        side = 1 if self.failed > self.doubtful else -1
        if side * self.value <= side * self.doubtful:
            return "good"
        return "doubtful" if side * self.value <= side * self.failed else "failed"


@dataclass(frozen=True, eq=False)
class Alignment:
    """What every method returns. Both transforms map points of the echo to the scan."""

    method: str
    rigid: Affine
    """The result of the rigid stage."""
    transform: Transform
    checks: tuple[Check, ...]

    @property
    def verdict(self) -> Verdict:
        return worst([check.verdict for check in self.checks])

    @property
    def reasons(self) -> tuple[str, ...]:
        """The problems found, gravest first."""
        flagged = sorted(self.checks, key=lambda check: -VERDICTS.index(check.verdict))
        return tuple(check.problem for check in flagged if check.verdict != "good")


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return max(verdicts, key=VERDICTS.index)
