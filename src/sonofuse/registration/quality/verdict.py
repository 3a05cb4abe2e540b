"""Whether to trust a registration, from evidence other than the similarity that it optimised."""

from dataclasses import dataclass
from typing import Any, Literal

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

    def is_named(self, name: str) -> bool:
        """The manual and the report write names with spaces."""
        return self.name.replace(" ", "_") == name.replace(" ", "_")


class Checks(tuple[Check, ...]):
    """All the evidence on one registration. A check can also be looked up by its name."""

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self:
            raise KeyError(f"{key!r} is not among the checks {', '.join(check.name for check in self)}")
        return next(check for check in self if check.is_named(key))

    def __contains__(self, key: object) -> bool:
        return any(check.is_named(key) if isinstance(key, str) else check == key for check in self)

    @property
    def verdict(self) -> Verdict:
        return max((check.verdict for check in self), key=severity)

    @property
    def reasons(self) -> tuple[str, ...]:
        """The problems found, gravest first."""
        flagged = sorted(self, key=lambda check: -severity(check.verdict))
        return tuple(check.problem for check in flagged if check.verdict != "good")


def severity(verdict: Verdict) -> int:
    return VERDICTS.index(verdict)
