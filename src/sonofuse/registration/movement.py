"""How far a registration moved things. These describe a result; its estimate rests on other evidence."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.filters.resample import sample
from sonofuse.registration.engine.bspline import jacobians
from sonofuse.registration.methods.method import Alignment

_POINTS = 2000


def landmark_rows(alignment: Alignment, start: Affine) -> tuple[Mapping[str, Any], ...]:
    if alignment.echo is None or alignment.scan is None:
        return ()
    in_echo, in_scan = (
        dict(zip(found.names, found.positions, strict=True))
        for found in (alignment.echo.prediction.landmarks, alignment.scan.prediction.landmarks)
    )
    stages = {"before_mm": start, "after_mm": alignment.transform}
    return tuple(
        {"name": name, "echo": point.round(2).tolist(), "scan": in_scan[name].round(2).tolist()}
        | {
            key: round(float(np.linalg.norm(stage(point) - in_scan[name])), 2)
            for key, stage in stages.items()
        }
        for name, point in in_echo.items()
        if name in in_scan and np.isfinite(point + in_scan[name]).all()
    )


def deformation_size(alignment: Alignment, echo: Image, start: Affine) -> dict[str, float]:
    """Over the chamber; or, where no model has outlined one, over all that the echo shows."""
    if alignment.echo is None:
        points = echo.grid.with_step(echo.grid.step * echo.grid.size / 16).points()
        values = sample(echo.volume, echo.grid, points)
        points = points[(values > values.min()) | (values == values.max())]
    else:
        points = alignment.echo.prediction.pool_points
        points = points[:: 1 + len(points) // _POINTS]
    rigid, transform, centre = alignment.rigid, alignment.transform, points.mean(axis=0)
    moves, volumes = np.linalg.norm(transform(points) - rigid(points), axis=1), jacobians(transform, points)
    sizes = {
        "turn_degrees": (rigid @ start.inverse()).degrees,
        "shift_mm": np.linalg.norm(rigid(centre) - start(centre)),
        "mean_mm": moves.mean(),
        "max_mm": moves.max(),
        "min_jacobian": volumes.min(),
        "max_jacobian": volumes.max(),
    }
    return {name: round(float(size), 3) for name, size in sizes.items()}
