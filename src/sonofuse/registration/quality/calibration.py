"""From evidence to an estimate, by curves that `make calibration` fits to simulated registrations.

The logarithm of the error is a sum with one term for each check. Every term only rises as its check gets worse, and
stays level beyond the values that calibration saw, so that it carries over to images unlike the simulated ones.
"""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sonofuse.registration.quality.checks import MEANINGS, Checks
from sonofuse.registration.quality.estimate import LEAST_MARGIN, Estimate

type Kind = Literal["regions", "following", "intensity"]
CURVES = Path(__file__).with_name("calibration.json")
_WIDEST_GOOD = {"regions": 0.12, "following": 0.12, "intensity": 0.05}
"""Of the size. In a small organ or view, a bound beyond this is a wrong pose, however few mm it is."""


def estimate_from(kind: Kind, evidence: Mapping[str, float], size: float) -> Estimate:
    """`size` is the organ's, or the view's. Errors, and checks that are lengths, scale with it."""
    curves, values = _curves()[kind], scale_free(evidence, size)
    terms = {
        name: [np.interp(values[name], curve["at"], curve[part]) for part in ("expected", "bound")]
        for name, curve in curves["checks"].items()
    }
    expected, bound = size * np.exp(np.sum([curves["usual"], *terms.values()], axis=0))
    worst = max((name for name in terms if MEANINGS[name].advice), key=lambda name: sum(terms[name]))
    checks = Checks.from_values({**evidence, "size": size})
    bound = max(bound, LEAST_MARGIN * expected)
    found = Estimate(float(expected), float(bound), MEANINGS[worst].advice, checks)
    return found.doubted(found.cause) if bound > _WIDEST_GOOD[kind] * size else found


def scale_free(evidence: Mapping[str, float], size: float) -> dict[str, float]:
    return {name: value / size if MEANINGS[name].unit == "mm" else value for name, value in evidence.items()}


@cache
def _curves() -> dict[str, Any]:
    return json.loads(CURVES.read_text(encoding="utf-8"))
