"""How far off a registration probably is, and the verdict that follows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import hypot
from typing import Any, Literal

from sonofuse.registration.quality.checks import Checks

type Verdict = Literal["good", "doubtful", "failed"]
VERDICTS: tuple[Verdict, ...] = ("good", "doubtful", "failed")
GOOD_BOUND, FAILED_ERROR = 5.0, 10.0  # mm
LEAST_MARGIN = 1.25  # of a bound over its estimate
RECORDED = ("verdict", "expected_error", "error_bound", "reasons")


@dataclass(frozen=True)
class Estimate:
    """In mm, of the mean error of the walls in view."""

    expected_error: float
    """As likely too low as too high."""
    error_bound: float
    """Holds nine times in ten."""
    cause: str = ""
    """The likeliest cause of the error, and what to do about it."""
    checks: Checks = field(default_factory=Checks)
    loose: str = ""
    """The direction in which the pose is held least, if one stands out."""

    @classmethod
    def unrelated(cls, size: float, cause: str, checks: Checks | None = None) -> Estimate:
        """For images that do not show the same anatomy. A point may land anywhere in a view `size` mm across."""
        size = max(size, 4 * FAILED_ERROR)
        return cls(size / 2, size, cause, checks or Checks())

    @property
    def verdict(self) -> Verdict:
        if self.expected_error > FAILED_ERROR:
            return "failed"
        return "good" if self.error_bound < GOOD_BOUND else "doubtful"

    @property
    def reasons(self) -> tuple[str, ...]:
        return () if self.verdict == "good" else tuple(filter(None, (self.cause, self.loose)))

    @property
    def record(self) -> dict[str, Any]:
        """As a result holds it."""
        return {name: getattr(self, name) for name in RECORDED}

    def plus(self, error: float, cause: str) -> Estimate:
        """With a further, known error in another direction. The larger of the two names the cause."""
        bound = hypot(self.error_bound, LEAST_MARGIN * error)
        wider = replace(self, expected_error=hypot(self.expected_error, error), error_bound=bound)
        return wider.blaming(cause) if error > self.expected_error else wider

    def blaming(self, cause: str) -> Estimate:
        return replace(self, cause=cause, loose="")

    def doubted(self, cause: str, bound: float = 0.0) -> Estimate:
        """For a finding that rules out `good`, whatever the other evidence."""
        return replace(self, error_bound=max(self.error_bound, bound, GOOD_BOUND)).blaming(cause)


def severity(verdict: Verdict) -> int:
    return VERDICTS.index(verdict)


def stored_estimate(record: Mapping[str, Any]) -> dict[str, Any]:
    """The `RECORDED` parts of a saved result. Format 1 has a verdict and no estimate."""
    return {name: record.get(name) for name in RECORDED} | {
        "verdict": VERDICTS[severity(record["verdict"])],
        "reasons": tuple(record["reasons"]),
    }


def in_words(verdict: Verdict, expected_error: float | None, error_bound: float | None) -> str:
    if expected_error is None:
        return verdict
    return f"{verdict}, about {expected_error:.1f} mm off and likely under {error_bound:.1f} mm"
