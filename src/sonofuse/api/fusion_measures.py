"""How far a registration moved things. These describe a result; its verdict rests on the checks."""

from typing import Any

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.filters.resample import sample
from sonofuse.registration.deformation import jacobians
from sonofuse.registration.evidence import core_points
from sonofuse.registration.outcome import Outcome

_POINTS = 2000


def landmark_rows(outcome: Outcome, start: Affine) -> tuple[dict[str, Any], ...]:
    if outcome.echo is None or outcome.scan is None:
        return ()
    in_echo, in_scan = (
        dict(zip(found.names, found.positions, strict=True))
        for found in (outcome.echo.prediction.landmarks, outcome.scan.prediction.landmarks)
    )
    stages = {"before_mm": start, "after_mm": outcome.alignment.transform}
    return tuple(
        {"name": name, "echo": point.round(2).tolist(), "scan": in_scan[name].round(2).tolist()}
        | {
            key: round(float(np.linalg.norm(stage(point) - in_scan[name])), 2)
            for key, stage in stages.items()
        }
        for name, point in in_echo.items()
        if name in in_scan and np.isfinite(point + in_scan[name]).all()
    )


def deformation_size(outcome: Outcome, echo: Image, start: Affine) -> dict[str, float]:
    """Over the chamber; or, where no model has outlined one, over all that the echo shows."""
    if outcome.echo is None:
        points = echo.grid.with_step(echo.grid.step * echo.grid.size / 16).points()
        values = sample(echo.volume, echo.grid, points)
        points = points[(values > values.min()) | (values == values.max())]
    else:
        points = core_points(outcome.echo.prediction)
        points = points[:: 1 + len(points) // _POINTS]
    rigid, transform, centre = outcome.alignment.rigid, outcome.alignment.transform, points.mean(axis=0)
    moves, volumes = np.linalg.norm(transform(points) - rigid(points), axis=1), jacobians(transform, points)
    cosine = (np.trace(rigid.linear @ start.linear.T) - 1) / 2
    sizes = {
        "turn_degrees": np.degrees(np.arccos(np.clip(cosine, -1, 1))),
        "shift_mm": np.linalg.norm(rigid(centre) - start(centre)),
        "mean_mm": moves.mean(),
        "max_mm": moves.max(),
        "min_jacobian": volumes.min(),
        "max_jacobian": volumes.max(),
    }
    return {name: round(float(size), 3) for name, size in sizes.items()}
