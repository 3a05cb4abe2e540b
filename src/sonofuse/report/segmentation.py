"""The page of a segmentation."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.filters.field_of_view import doubt_about_cone, erode, find_cone
from sonofuse.filters.resample import resample, resample_labels
from sonofuse.report.page import render
from sonofuse.report.pictures import COLOURS, data_uri, grey, tint

STRUCTURE_COLOURS = (COLOURS[0], COLOURS[2], COLOURS[5], COLOURS[1], COLOURS[4], COLOURS[3], "#f0e442")
"""For labels 1 to 7."""

_PIXELS = 420
_ACROSS = 3.0  # organ sizes
# Each plane's middle, and its directions to the right and down, in the heart's frame.
_PLANES = {
    "Short axis": ((0.4, 0, 0.1), (-1, 0, 0), (0, -1, 0)),
    "Four chambers": ((0.4, -0.15, 0.4), (-0.95, 0.31, 0), (0, 0, 1)),
    "Outflow tract": ((0.25, 0.18, 0.4), (-0.81, -0.58, 0), (0, 0, 1)),
}


class Views(NamedTuple):
    pictures: Mapping[str, np.ndarray]
    withheld: str | None = None
    """Why there are none."""


def cut_views(image: Image, labels: Image, frame: Affine, size: float, modality: str) -> Views:
    """The structures' contours on planes through a heart with this frame and size."""
    cone = find_cone(image) if modality == "us" else np.ones(image.grid.shape, bool)
    if modality == "us" and (doubt := doubt_about_cone(image, cone)):
        return Views({}, doubt)
    grids = {"The image": image.grid.with_step((image.grid.step * image.grid.size)[:2].max() / _PIXELS)}
    if image.grid.ndim == 3:
        grids = {name: _plane(frame, size, *np.array(plane)) for name, plane in _PLANES.items()}
    # Air would take most of a CT's grey scale.
    volume = np.maximum(image.volume, np.float32(-250)) if modality == "ct" else image.volume
    pictures = {}
    for name, grid in grids.items():
        picture = grey(resample(volume, image.grid, grid)[0], resample(cone, image.grid, grid)[0] > 0.99)
        shown = resample_labels(labels.volume, labels.grid, grid)[0]
        for label, colour in enumerate(STRUCTURE_COLOURS, 1):
            picture = tint(picture, colour, (shown == label) * (1 - 0.9 * erode(shown == label, 2)))
        pictures[name] = picture
    return Views(pictures)


def segmentation_page(
    views: Views | None,
    shown: Sequence[Mapping[str, Any]],
    rows: Sequence[Mapping[str, Any]],
    ejection_fraction: float | None,
    notes: Sequence[str],
) -> str:
    """`shown` are the rows of the pictures' frame."""
    curve = [row.get("volume_ml") or row.get("area_cm2") for row in rows if row["name"] == "lv"]
    top = max(filter(None, curve), default=0)
    return render(
        "segmentation.html",
        title="Segmentation",
        notes=notes,
        withheld=views and views.withheld,
        pictures={name: data_uri(picture) for name, picture in views.pictures.items()} if views else {},
        rows=list(zip(shown, STRUCTURE_COLOURS, strict=True)),
        ejection_fraction=ejection_fraction,
        top=top,
        last=len(curve) - 1,
        curve=[(500 * i / (len(curve) - 1), 200 - 190 * size / top) for i, size in enumerate(curve) if size]
        if len(curve) > 1
        else [],
    )


def _plane(frame: Affine, size: float, middle: np.ndarray, right: np.ndarray, down: np.ndarray) -> Grid:
    axes = np.column_stack([right, down, np.cross(right, down)]) * _ACROSS * size / _PIXELS
    corner = size * middle - (axes[:, 0] + axes[:, 1]) * _PIXELS / 2
    return Grid.from_affine((_PIXELS, _PIXELS, 1), (frame @ Affine.from_linear(axes, corner)).matrix)
