"""Both images of a fusion in one box, small enough for a page to scroll through.

Each volume is a JPEG of its slices, side by side. All are blank outside the echo's field of view.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, Chain, Transform
from sonofuse.filters.field_of_view import doubt_about_cone, erode, find_cone
from sonofuse.filters.phase import gradient, magnitude
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import gaussian
from sonofuse.report.pictures import data_uri

# Voxels along the box's longest side. Even pure noise then keeps a page under 5 MB.
_ECHO, _SCAN, _EDGES = 128, 96, 80
_COLUMNS = 8
_QUALITY = 80


class Layer(TypedDict):
    size: Sequence[int]
    columns: int
    source: str


class Slices(TypedDict):
    extent: list[float]
    """Of the box, in mm, x first."""
    planes: list[str]
    """The names of the planes across x, y and z."""
    stages: list[str]
    layers: dict[str, Layer]
    """`echo`, perhaps `echo edges`, and `scan STAGE` and `scan edges STAGE` for each stage."""
    marks: dict[str, list[list[float]]]
    """Landmarks, as shares of the box, for `echo` and each `scan STAGE`."""
    names: list[str]
    apart: list[str]
    """The stages at which the images do not overlap."""


class Pictures(NamedTuple):
    slices: Slices | None
    withheld: str | None = None
    """Why there are none, if they could show a name."""


class Layers(NamedTuple):
    """One side of a fusion."""

    image: Image
    edges: Image | None
    """A model's, if the method used one."""


def cut_slices(
    echo_side: Layers,
    scan_side: Layers,
    stages: Mapping[str, Transform],
    organ: Grid | None,
    landmarks: Sequence[Mapping[str, Any]],
) -> Pictures:
    """`stages` map the echo to the scan. The box is the one around the `organ`, or else the whole echo."""
    echo, box = echo_side.image, organ or echo_side.image.grid
    planes = (
        ["Long axis, across", "Long axis", "Short axis"]
        if organ
        else [f"Across the echo's {axis}" for axis in "xyz"]
    )
    fine, medium, coarse = (_divided(box, count) for count in (_ECHO, _SCAN, _EDGES))

    cone, (scan, scan_cone) = find_cone(echo), _reduced_scan(scan_side.image, medium)
    if withheld := doubt_about_cone(echo, cone) or doubt_about_cone(scan, scan_cone):
        return Pictures(None, withheld)
    shown = {grid: resample(cone, echo.grid, grid, nearest=True) for grid in (fine, medium, coarse)}
    grey = resample(*_reduced(echo.volume * cone, echo.grid, fine), fine)
    layers = {"echo": _layer(grey, shown[fine], *_window(grey, shown[fine], 0))}
    if echo_side.edges:
        layers["echo edges"] = _layer(_model_edges(echo_side.edges, coarse, Affine()), shown[coarse])

    blanked = np.where(scan_cone, scan.volume, scan.volume.min())  # a scan can have text burned in too
    window, apart = None, []
    for stage, transform in reversed(list(stages.items())):
        grey = resample(blanked, scan.grid, medium, transform, outside=np.nan, detail=6)
        known = np.isfinite(grey) & shown[medium].view(bool)
        if known.any():
            window = window or _window(grey, known, 0.005)
        else:
            apart.append(stage)
        grey[~known] = 0
        layers[f"scan {stage}"] = _layer(grey, known, *(window or ()))
        layers[f"scan edges {stage}"] = (
            _layer(_model_edges(scan_side.edges, coarse, transform), shown[coarse])
            if scan_side.edges
            else _grey_edges(grey, known)
        )

    in_echo, in_scan = (np.reshape([row[side] for row in landmarks], (-1, 3)) for side in ("echo", "scan"))
    places = {"echo": in_echo} | {f"scan {name}": _undo(stage, in_scan) for name, stage in stages.items()}
    slices = Slices(
        extent=(box.step * box.size).round(2).tolist(),
        planes=planes,
        stages=list(stages),
        layers=layers,
        marks={
            name: ((box.to_indices(at) + 0.5) / box.size).round(4).tolist() for name, at in places.items()
        },
        names=[row["name"] for row in landmarks],
        apart=apart,
    )
    return Pictures(slices)


def decode(layer: Layer) -> np.ndarray:
    """The layer's volume again, from 0 to 1."""
    from PIL import Image as Picture

    sheet = np.array(Picture.open(io.BytesIO(base64.b64decode(layer["source"].partition(",")[2]))))
    nx, ny, nz = layer["size"]
    return sheet.reshape(-1, ny, layer["columns"], nx).swapaxes(1, 2).reshape(-1, ny, nx)[:nz] / 255


def _divided(box: Grid, count: int) -> Grid:
    """The same box in voxels that are nearly cubes, `count` along its longest side."""
    extent = box.step * box.size
    size = np.maximum(np.round(count * extent / extent.max()), 3)
    origin = box.centre - box.direction @ ((extent - extent / size) / 2)
    return Grid(tuple(size), tuple(extent / size), origin, box.direction)


def _reduced(volume: np.ndarray, grid: Grid, view: Grid) -> tuple[np.ndarray, Grid]:
    step = float(view.step.min())
    return shrink(volume, grid, step) if step > 1.75 * grid.step.min() else (volume, grid)


def _reduced_scan(scan: Image, view: Grid) -> tuple[Image, np.ndarray]:
    """With its field of view."""
    volume, grid = _reduced(scan.volume, scan.grid, view)
    reduced = scan if grid is scan.grid else Image(volume, grid)
    return reduced, find_cone(reduced)


def _window(grey: np.ndarray, known: np.ndarray, darkest: float) -> tuple[float, float]:
    values = grey[::2, ::2, ::2][known[::2, ::2, ::2] > 0]
    low, high = np.quantile(values, (darkest, 0.997)).tolist() if values.size else (0, 1)
    return (-250 if low < -400 and high > 100 else low), high  # in a CT, air would take most of the scale


def _model_edges(edges: Image, grid: Grid, transform: Transform) -> np.ndarray:
    return resample(
        edges.volume / np.float32(max(edges.volume.max(), 0.3)), edges.grid, grid, transform, detail=6
    )


def _grey_edges(grey: np.ndarray, known: np.ndarray) -> Layer:
    """Without a model, the steepest quarter of the scan's slopes, on a scale that never quite saturates."""
    slopes, inner = magnitude(gradient(gaussian(grey, 1))), erode(known, 3)
    steep = float(np.quantile(slopes[inner][::5], 0.75)) if inner.any() else 0
    return _layer(slopes / (slopes + (steep or 1)), inner, 0.38, 0.88)


def _undo(transform: Transform, points: np.ndarray) -> np.ndarray:
    """A few points through the inverse, which takes less than inverting a whole deformation."""
    if isinstance(transform, Affine):
        return transform.inverse()(points)
    if isinstance(transform, Chain):
        for step in reversed(transform.steps):
            points = _undo(step, points)
        return points
    found = points
    for _ in range(12):
        found = found + 0.7 * (points - transform(found))
    return found


def _layer(volume: np.ndarray, shown: np.ndarray, low: float = 0, high: float = 1) -> Layer:
    nz, ny, nx = volume.shape
    levels = volume - np.float32(low)
    levels *= np.float32(255 / ((high - low) or 1))
    sheet = np.zeros((nz + -nz % _COLUMNS, ny, nx), np.uint8)
    sheet[:nz] = np.clip(levels, 0, 255, out=levels)
    sheet[:nz] *= shown
    sheet = sheet.reshape(-1, _COLUMNS, ny, nx).swapaxes(1, 2).reshape(-1, _COLUMNS * nx)
    return Layer(size=(nx, ny, nz), columns=_COLUMNS, source=data_uri(sheet, quality=_QUALITY, most=None))
