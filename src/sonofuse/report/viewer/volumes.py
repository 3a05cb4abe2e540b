"""Volumes small enough for a page: 8 bits deep, with their slices side by side in one picture."""

import base64
import io
from collections.abc import Callable
from typing import TypedDict

import numpy as np
lazy from PIL import Image as Picture

from sonofuse.core.grid import Grid, bounding_box, thinning
from sonofuse.core.image import Image
from sonofuse.filters.resample import resample, shrink
from sonofuse.report.pictures import data_uri

_USUAL_COST = 0.3  # characters of a page for each voxel of speckle
_MOST_VOXELS = 12e6  # which a phone still decodes
_WIDEST = 4096  # voxels along one axis
_SLACK = 1.15  # a step that is this near the wanted one stays as it is
_FEWEST_VOXELS = 1000

type Scale = Callable[[np.ndarray], np.ndarray]
"""From a volume's values to those that are shown."""


class Volume(TypedDict):
    size: list[int]
    columns: int
    """Of slices in the picture."""
    source: str
    to_index: list[list[float]]
    """Three rows of the matrix from a point to a voxel index."""
    range: list[float]
    """The values that the picture's black and white stand for."""


def pack(
    image: Image,
    shown: np.ndarray | None,
    limits: tuple[float, float],
    allowance: float,
    *,
    labels: bool = False,
    quality: int = 80,
    scale: Scale | None = None,
) -> Volume:
    """As finely as fits in `allowance` characters. Whatever is not `shown` is blank, such as burned-in text."""
    volume, grid = image.volume, image.grid
    if shown is not None and shown.any():
        box = bounding_box(shown, 1)
        volume, shown, grid = volume[box], shown[box], grid.cropped(box)
    filled = 1.0 if shown is None else max(float(shown[::3, ::3, ::3].mean()), 0.1)
    count = min(allowance / _USUAL_COST / filled, _MOST_VOXELS)
    while True:
        small, inside, coarse = _reduced(volume, shown, grid, max(count, _FEWEST_VOXELS), labels)
        packed = pack_whole(
            Image(scale(small) if scale else small, coarse), inside, limits, None if labels else quality
        )
        if len(packed["source"]) <= allowance or count <= _FEWEST_VOXELS:
            return packed
        count = min(count, small.size) * min(0.85 * allowance / len(packed["source"]), _SLACK**-4)


def pack_whole(
    image: Image, shown: np.ndarray | None, limits: tuple[float, float], quality: int | None
) -> Volume:
    """Without a `quality`, nothing is lost but by rounding to 8 bits."""
    (nz, ny, nx), (low, high), levels = image.volume.shape, limits, image.volume
    if levels.dtype != np.uint8 or (low, high) != (0, 255):
        levels = np.subtract(levels, low - (high - low) / 510, dtype=np.float32)
        levels *= np.float32(255 / ((high - low) or 1))
        levels = np.clip(levels, 0, 255, out=levels).astype(np.uint8)
    columns = int(np.clip(round((nz * ny / nx) ** 0.5), 1, nz))
    sheet = np.zeros((nz + -nz % columns, ny, nx), np.uint8)
    sheet[:nz] = levels if shown is None else levels * shown
    return Volume(
        size=[nx, ny, nz],
        columns=columns,
        source=data_uri(sheet.reshape(-1, columns, ny, nx).swapaxes(1, 2).reshape(-1, columns * nx), quality),
        to_index=image.grid.to_index[:3].tolist(),
        range=[float(low), float(high)],
    )


def unpack(volume: Volume) -> Image:
    sheet = np.array(Picture.open(io.BytesIO(base64.b64decode(volume["source"].partition(",")[2]))))
    (nx, ny, nz), (low, high) = volume["size"], volume["range"]
    levels = sheet.reshape(-1, ny, volume["columns"], nx).swapaxes(1, 2).reshape(-1, ny, nx)[:nz]
    grid = Grid.from_affine(volume["size"], np.linalg.inv([*volume["to_index"], (0, 0, 0, 1)]))
    return Image(low + levels * np.float32((high - low) / 255), grid)


def grey_limits(
    volume: np.ndarray, shown: np.ndarray | None
) -> tuple[tuple[float, float], tuple[float, float]]:
    """The values to store, and the window to show at first."""
    some = thinning(volume.shape, 64)
    values = volume[some] if shown is None or not shown[some].any() else volume[some][shown[some]]
    low, bright, high = np.quantile(values.astype(float), (0.001, 0.997, 0.9999)).tolist()
    if low < -400 and bright > 100:  # in a CT, air would take most of the scale
        return (max(low, -1000), min(high, 1200)), (-250, min(bright, 800))
    return (0, 255) if volume.dtype == np.uint8 else (low, min(high, 2 * bright - low)), (low, bright)


def _reduced(
    volume: np.ndarray, shown: np.ndarray | None, grid: Grid, count: float, labels: bool
) -> tuple[np.ndarray, np.ndarray | None, Grid]:
    """With about `count` voxels at most. The finest axes give way first."""
    extent, step = grid.step * grid.size, grid.step.min()
    least = np.maximum(grid.step, extent / _WIDEST)
    while np.maximum(extent / np.maximum(least, step), 1).prod() > count:
        step *= 1.03
    steps = np.maximum(least, step)
    if (steps < _SLACK * grid.step)[: grid.ndim].all():
        return volume, shown, grid
    target = grid.with_step(steps)

    def on_target(values: np.ndarray) -> np.ndarray:
        blocks = shrink(values, grid, step) if step > 1.75 * grid.step.min() else (values, grid)
        return resample(*blocks, target, outside=None)

    small = resample(volume, grid, target, nearest=True, outside=None) if labels else on_target(volume)
    return small, None if shown is None else on_target(shown) > 0.999, target
