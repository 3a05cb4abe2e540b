"""The page of a segmentation, and a model's contours in any viewer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.filters.field_of_view import doubt_about_cone, find_cone
from sonofuse.report.page import VIEWER, render
from sonofuse.report.pictures import STRUCTURE_COLOURS
from sonofuse.report.viewer.scene import (
    Layer,
    Pictures,
    Scene,
    View,
    Viewer,
    frame_states,
    grey_layer,
    heart_framing,
    own_framing,
    pack_contours,
    pack_grey,
    points_in,
)
from sonofuse.report.viewer.volumes import Volume, grey_limits

_GROUP = "The model's contours"
_ACROSS = 260  # mm of a scan around the heart, in the heart's planes


class Contours(NamedTuple):
    """What a model found in one image."""

    leads: Mapping[int, Image]
    """For each label from 1, a volume between -1 and 1 that is positive inside it."""
    names: Mapping[int, str]
    middle: np.ndarray
    axes: np.ndarray | None
    """Of a heart, as `heart_framing` takes them."""


def contour_layers(
    names: Mapping[int, str], group: str, prefix: str, in_scan: bool = False
) -> dict[str, Layer]:
    return {
        f"{prefix} {label}": Layer(
            name=name, kind="contour", colours=[STRUCTURE_COLOURS[label - 1]], group=group, in_scan=in_scan
        )
        for label, name in names.items()
    }


def segmentation_scene(
    image: Image, first: int, contours: Callable[[int], Contours], modality: str
) -> Pictures:
    """`contours` gives those of any frame."""
    still, own, grid = image.frame(first), contours(first), image.grid
    cone = find_cone(still) if modality == "us" else None
    if cone is not None and (doubt := doubt_about_cone(still, cone)):
        return Pictures(None, doubt)
    names: dict[int, str] = {}

    def volumes(index: int, allowance: float) -> dict[str, list[Volume]]:
        found = contours(index)
        names.update(found.names)
        absent: dict[str, list[Volume]] = {f"model {label}": [] for label in own.leads}
        leads = pack_contours(
            {f"model {label}": lead for label, lead in found.leads.items()}, 0.25 * allowance
        )
        return absent | leads | {"image": [pack_grey(image.frame(index), cone, 0.75 * allowance)[0]]}

    states = frame_states(first, image.frames, volumes)
    points = grid.corners if cone is None else points_in(Image(cone, grid))
    to_patient = Affine() if cone is None else None
    framings = [own_framing(grid, points, to_patient) | {"position": own.middle.tolist()}]
    if grid.ndim == 3 and own.axes is not None:
        near = own.middle + _ACROSS / 2.2 * np.vstack([own.axes.T, -own.axes.T]) if cone is None else points
        framings.insert(0, heart_framing(own.axes, own.middle, grid, near, to_patient))
    layers = {"image": grey_layer("Image", grey_limits(still.volume, cone)[1])}
    viewer = Viewer(framings=framings, views=[View(name="Image", under="image")], groups={_GROUP: True})
    unit = "mm" if grid.spacing else "pixels"
    layers |= contour_layers(dict(sorted(names.items())), _GROUP, "model")
    return Pictures(Scene(layers=layers, states=states, viewers={"main": viewer}, unit=unit, is_located=True))


def segmentation_page(
    record: Mapping[str, Any], shown: Sequence[Mapping[str, Any]], pictures: Pictures
) -> str:
    """`shown` are the rows of the first frame that the viewer shows."""
    curve = [row.get("volume_ml") or row.get("area_cm2") for row in record["rows"] if row["name"] == "lv"]
    top = max(filter(None, curve), default=0)
    return render(
        "segmentation.html",
        title="Segmentation",
        made=record["made"],
        options=record["options"],
        scripts=VIEWER if pictures.scene else (),
        notes=record["notes"],
        pictures=pictures,
        rows=list(zip(shown, STRUCTURE_COLOURS, strict=True)),
        ejection_fraction=record["ejection_fraction"],
        top=top,
        last=len(curve) - 1,
        curve=[(500 * i / (len(curve) - 1), 200 - 190 * size / top) for i, size in enumerate(curve) if size]
        if len(curve) > 1
        else [],
    )
