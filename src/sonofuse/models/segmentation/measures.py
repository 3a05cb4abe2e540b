"""The table of a segmentation: volumes, mass and ejection fractions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sonofuse.anatomy.structures import LV, MYOCARDIUM, RV, STRUCTURES
from sonofuse.core.grid import Grid
from sonofuse.models.segmentation.outlines import Outlines

_DENSITY = 1.05  # g/mL, of heart muscle


def chamber_size(frame: Outlines, label: int = LV) -> float:
    """In mm³, or NaN if it was not measured. In 2D, that of the ellipsoid with the same area and length."""
    outline = frame.by_label.get(label)
    if outline is None or not outline.is_measured:
        return np.nan
    if outline.grid.ndim == 3:
        return outline.content
    length = np.ptp(outline.points @ frame.pose.axes[:, 2]) + outline.grid.step[0]
    return float(8 * outline.content**2 / (3 * np.pi * length))


def ejection_fraction(frames: Sequence[Outlines], label: int = LV) -> float | None:
    """In per cent. None unless the chamber was measured in every frame, since any might be the extreme one."""
    sizes = np.array([chamber_size(frame, label) for frame in frames])
    return (
        round(float(100 * (1 - sizes.min() / sizes.max())), 1)
        if len(sizes) > 1 and np.isfinite(sizes).all()
        else None
    )


def table_rows(frames: Sequence[Outlines], grid: Grid) -> tuple[dict[str, Any], ...]:
    """A row for each structure in each frame."""
    ventricles = (LV, RV) if grid.ndim == 3 else (LV,)
    fractions, rows = {label: ejection_fraction(frames, label) for label in ventricles}, []
    for index, frame in enumerate(frames):
        for name, label in STRUCTURES.items():
            outline = frame.by_label.get(label)
            content = outline.content if outline and outline.is_measured and grid.spacing else None
            row: dict[str, Any] = {"frame": index} if len(frames) > 1 else {}
            row |= {"label": label, "name": name}
            if grid.ndim == 2:
                row["area_cm2"] = content and round(content / 100, 1)
            else:
                row["volume_ml"] = content and round(content / 1000, 1)
                row["mass_g"] = (
                    content and round(content * _DENSITY / 1000, 1) if label == MYOCARDIUM else None
                )
            row["in_view"] = round(outline.in_view, 2) if outline else 0.0
            row["certainty"] = round(outline.certainty, 2) if outline else None
            rows.append(row | ({"ejection_fraction": fractions.get(label)} if len(frames) > 1 else {}))
    return tuple(rows)
