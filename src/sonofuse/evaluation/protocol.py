"""The protocol of Oktay et al. (2015): register from random starts, and measure after each stage."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sonofuse.core.transforms import Affine, Transform
from sonofuse.evaluation.measures import Truth
from sonofuse.evaluation.starts import near_start

Row = Mapping[str, Any]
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
        for name in MEASURES:
            if values := [run[name] for run in runs if name in run]:
                line[name] = float(
                    {"jacobian_min": np.min, "jacobian_max": np.max}.get(name, np.median)(values)
                )
                if name == "point_mean":
                    line["succeeded"] = sum(value < SUCCESS for value in values)
        summary.append(line)
    return summary
