"""The protocol of Oktay et al. (2015): register from random starts, and measure after each stage."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import comb
from typing import Any

import numpy as np

from sonofuse.core.transforms import Affine, Transform
from sonofuse.evaluation.measures import Truth
from sonofuse.evaluation.starts import near_start

type Row = Mapping[str, Any]
STAGES = ("before", "rigid", "deformable")
MEASURES = {
    "point_mean": "Point error, mm",
    "point_max": "Largest point error, mm",
    "landmark_mean": "Landmark to surface, mean, mm",
    "landmark_hausdorff": "Landmark to surface, Hausdorff, mm",
    "dice": "Dice",
    "surface_mean": "Surface distance, mean, mm",
    "surface_95": "Surface distance, 95%, mm",
    "surface_hausdorff": "Surface distance, Hausdorff, mm",
    "jacobian_min": "Least Jacobian",
    "jacobian_max": "Greatest Jacobian",
}
_SPREAD = {
    "q1": "lower quartile over cases",
    "q3": "upper quartile over cases",
    "ci_low": "lower end of the 95% confidence interval of the median over cases",
    "ci_high": "upper end of that interval",
}
_WITH_SPREAD = ("point_mean", "landmark_mean", "dice", "surface_mean")
MEANINGS = (
    {
        "runs": "registrations",
        "cases": "pairs of images, each of which counts once in quartiles and intervals",
    }
    | {
        name: title if "jacobian" in name else f"{title}; the median over runs"
        for name, title in MEASURES.items()
    }
    | {f"{name}_{part}": f"its {words}" for name in _WITH_SPREAD for part, words in _SPREAD.items()}
    | {
        "succeeded": "runs whose point error is under 5 mm",
        "success_ci_low": "lower end of the 95% confidence interval of the share that succeeds",
        "success_ci_high": "upper end of that interval",
    }
)
_Z = 1.96
SUCCESS = 5.0
"""A run succeeds if its mean point error is below this many mm."""


def random_starts(
    points: tuple[np.ndarray, np.ndarray],
    count: int,
    degrees: float,
    millimetres: float,
    rng: np.random.Generator,
) -> list[Affine]:
    """The best rigid fit of the points, turned and shifted by between half of each limit and all of it."""
    limits = (degrees / 2, degrees), (millimetres / 2, millimetres)
    return [near_start(*points, rng, *limits) for _ in range(count)]


def measure_stages(
    truth: Truth, before: Transform, rigid: Transform, deformable: Transform | None
) -> list[dict[str, Any]]:
    """A row of measures for each stage that was run."""
    stages = zip(STAGES, (before, rigid, deformable), strict=True)
    return [{"stage": name, **truth.measure(stage)} for name, stage in stages if stage is not None]


def summarise(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """For each group, method and stage: the median of each measure, but the extremes of the Jacobian."""
    sets: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        sets.setdefault((row.get("group", ""), row["method"], row["stage"]), []).append(row)
    summary = []
    for (group, method, stage), runs in sets.items():
        line: dict[str, Any] = {"group": group} if group else {}
        line |= {"method": method, "stage": stage, "runs": len(runs)}
        if (cases := len({run.get("case") for run in runs})) > 1:
            line["cases"] = cases
        for name in MEASURES:
            if values := [run[name] for run in runs if name in run]:
                line[name] = float(
                    {"jacobian_min": np.min, "jacobian_max": np.max}.get(name, np.median)(values)
                )
                if name in _WITH_SPREAD and len(own := _by_case(runs, name)) > 1:
                    line |= {
                        f"{name}_{part}": value for part, value in _spread(list(map(np.median, own))).items()
                    }
                if name == "point_mean":
                    line["succeeded"] = sum(value < SUCCESS for value in values)
                    if len(own) > 1:
                        shares = [np.mean(np.less(errors, SUCCESS)) for errors in own]
                        line["success_ci_low"], line["success_ci_high"] = _wilson(
                            float(np.mean(shares)), len(own)
                        )
        summary.append(line)
    return summary


def _by_case(runs: Sequence[Row], name: str) -> list[list[float]]:
    """Repeated runs on one pair are no more evidence than the pair."""
    values: dict[object, list[float]] = {}
    for run in runs:
        if name in run:
            values.setdefault(run.get("case"), []).append(run[name])
    return list(values.values())


def _spread(values: Sequence[float]) -> dict[str, float]:
    """The interval is between two ranks, and so assumes no distribution. Fewer than six values give none."""
    count, ranked = len(values), np.sort(values)
    found = dict(zip(("q1", "q3"), np.quantile(ranked, (0.25, 0.75)).tolist(), strict=True))
    tails = accumulate(comb(count, below) for below in range(count // 2))
    if outside := sum(40 * tail <= 2**count for tail in tails):
        found |= {"ci_low": float(ranked[outside - 1]), "ci_high": float(ranked[-outside])}
    return found


def _wilson(share: float, count: int) -> tuple[float, float]:
    middle, reach = (
        share + _Z**2 / (2 * count),
        _Z * (share * (1 - share) / count + (_Z / (2 * count)) ** 2) ** 0.5,
    )
    return max((middle - reach) / (1 + _Z**2 / count), 0.0), min((middle + reach) / (1 + _Z**2 / count), 1.0)
