"""The page and the figure of a fusion."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sonofuse.report.page import render
from sonofuse.report.pictures import rgb
from sonofuse.report.slices import Pictures, Slices, decode

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TINTS = {"echo": "#ffa23e", "scan": "#3ee0ff"}
_MOST_ROWS = 300  # of regions; the CSV has them all


def fusion_page(fusion: Mapping[str, Any], pictures: Pictures, case: str | None) -> str:
    """The page of a fusion's record, with a viewer if there are pictures."""
    slices, withheld = pictures
    return render(
        "fusion.html",
        title="Fusion",
        case=case,
        script=slices and "viewer.js",
        fusion=fusion,
        slices=slices,
        withheld=withheld,
        tints=_TINTS,
        most_rows=_MOST_ROWS,
    )


def fusion_figure(slices: Slices, title: str) -> Figure:
    """The scan's edges are drawn over the echo, and the echo's over the scan."""
    from matplotlib import pyplot

    panels = {
        "Echo, with the scan's edges before": ("echo", "scan edges before", "scan"),
        "Echo, with the scan's edges after": ("echo", "scan edges after", "scan"),
        "Scan after": ("scan after", "echo edges", "echo"),
    }
    volumes = {name: decode(layer) for name, layer in slices["layers"].items()}
    figure, axes = pyplot.subplots(3, 3, figsize=(10, 10), layout="constrained")
    figure.suptitle(title)
    for row, axis in zip(axes, (2, 1, 0), strict=True):
        width, height = np.delete(slices["extent"], axis)
        row[0].set_ylabel(slices["planes"][axis])
        for panel, (caption, (image, edges, side)) in zip(row, panels.items(), strict=True):
            style = {"extent": (0, width, 0, height), "interpolation": "bilinear"}
            panel.imshow(_middle(volumes[image], axis), "gray", vmin=0, vmax=1, **style)
            if edges in volumes:
                opacity = np.clip(2.5 * _middle(volumes[edges], axis) - 1, 0, 0.8)
                colour = np.broadcast_to(rgb(_TINTS[side]) / 255, (*opacity.shape, 3))
                panel.imshow(np.dstack([colour, opacity]), **style)
            panel.set(xticks=[], yticks=[], title=caption if axis == 2 else "")
    return figure


def _middle(volume: np.ndarray, axis: int) -> np.ndarray:
    return volume.take(volume.shape[2 - axis] // 2, 2 - axis)
