"""The main sizes of a heart, in the millimetres of an adult."""

from dataclasses import dataclass

import numpy as np

# For each kind of heart: how common it is, then ranges at end-diastole for the LV's radius, length and
# wall, and for the RV's width.
KINDS = {
    "normal": (0.39, (21, 31), (70, 102), (5, 10), (20, 42)),
    "dilated": (0.22, (29, 41), (82, 112), (4.5, 9), (16, 42)),
    "hypertrophic": (0.17, (18, 29), (62, 100), (10, 19), (16, 36)),
    "large RV": (0.17, (18, 28), (60, 96), (4.5, 9), (38, 62)),
    "hypoplastic LV": (0.05, (10, 18), (38, 62), (6, 12), (42, 64)),
}


@dataclass(frozen=True)
class Proportions:
    radius: float
    length: float
    wall: float
    rv_width: float
    contraction: float = 0.0
    """0 at end-diastole, 1 at a usual end-systole."""

    @classmethod
    def draw(cls, rng: np.random.Generator, in_systole: float = 0.3) -> Proportions:
        """`in_systole` is the chance that it is not at end-diastole."""
        kinds = list(KINDS.values())
        _, *ranges = kinds[rng.choice(len(kinds), p=[kind[0] for kind in kinds])]
        radius, length, wall, rv_width = (rng.uniform(*limits) for limits in ranges)
        contraction = rng.uniform(0, 1.3) if rng.uniform() < in_systole else 0.0
        outer, radius = radius + wall, radius * (1 - 0.3 * contraction)
        wall = np.sqrt(radius**2 + wall * (2 * outer - wall) * (1 + 0.1 * contraction)) - radius
        return cls(
            radius, length * (1 - 0.14 * contraction), wall, rv_width * (1 - 0.3 * contraction), contraction
        )

    @property
    def outer(self) -> float:
        return self.radius + self.wall
