"""Whether a stack of planes is a volume or a clip."""

from dataclasses import replace
from functools import cache
from typing import Literal

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.io.proxy import ImageProxy
from sonofuse.io.reading import check_size

type ThirdAxis = Literal["space", "time"] | None

_SAME_OUTLINE = 0.93  # the share of their union that the outlines of a clip's planes all have
_PYRAMID = 0.6  # the first and last slices of a volume share less than this with its middle one
_SAME_VIEW = 0.5  # the correlation that a clip's frames keep through a heartbeat
_TAPER = 0.25  # of its widest: how much narrower a sector is at one end than at the other
_SILENT = "The file does not say whether its third axis is space or time. "
_AS_TIME = _SILENT + "It is taken for time{}; --third-axis space, or three spacings, reads a volume."
_AS_SPACE = _SILENT + "It is taken for space{}; --third-axis time reads a clip."


def settle_third_axis(proxy: ImageProxy, wanted: ThirdAxis, name: str) -> ImageProxy:
    """As the user says; else as the file says; else as the planes suggest, with a note where they leave doubt."""
    if not wanted and proxy.is_silent and (proxy.grid.ndim == 3) != (proxy.frames > 1):
        proxy = replace(proxy, read=cache(proxy.read)) if proxy.frames == 1 else proxy
        wanted, note = _guess(proxy)
        proxy = replace(proxy, notes=proxy.notes + (note,) * bool(note))
    if not needs_turning(proxy, wanted, name):
        return proxy
    return as_clip(proxy) if wanted == "time" else _as_volume(proxy, name)


def needs_turning(proxy: ImageProxy, wanted: ThirdAxis, name: str) -> bool:
    """Whether a volume is wanted as a clip, or a clip as a volume."""
    if wanted not in ("space", "time", None):
        raise InputError(None, "The third axis {} is unknown", "Choose space or time.", repr(wanted))
    is_volume, is_clip = proxy.grid.ndim == 3, proxy.frames > 1
    if is_volume and is_clip and wanted == "time":
        raise InputError(name, "has both slices and frames, so its third axis is space", "Drop --third-axis.")
    return is_volume != is_clip and wanted == ("time" if is_volume else "space")


def axis_like(labels: ImageProxy, image: Grid) -> ThirdAxis:
    """A stack of labels that has its image's planes has its third axis too."""
    *plane, slices = labels.grid.size
    if image.size[:2] != tuple(plane) or 1 not in (slices, labels.frames):
        return None
    if image.size[2] == slices * labels.frames:
        return "space"
    return "time" if image.ndim == 2 and labels.is_silent else None


def as_clip(proxy: ImageProxy) -> ImageProxy:
    whole, grid = cache(proxy.read), proxy.grid
    flat = Grid(grid.size[:2], grid.spacing and grid.spacing[:2], grid.origin, grid.direction)
    return replace(
        proxy, grid=flat, read=lambda index: whole(0)[index : index + 1], frames=grid.size[2], companions=()
    )


def _as_volume(proxy: ImageProxy, name: str) -> ImageProxy:
    """A clip states no distance between its planes, and a spacing is known along all axes or none."""
    check_size(name, size := (*proxy.grid.size[:2], proxy.frames))

    def read(_: int) -> np.ndarray:
        planes = [proxy.read(index) for index in range(proxy.frames)]
        return np.ma.concatenate(planes) if np.ma.isMaskedArray(planes[0]) else np.concatenate(planes)

    grid = Grid(size, None, proxy.grid.origin, proxy.grid.direction)
    return replace(proxy, grid=grid, read=read, frames=1, times=(), percentages=(), companions=())


def _guess(proxy: ImageProxy) -> tuple[ThirdAxis, str]:
    """Every frame of a clip shows one sector and much the same within it. The slices of a volume cut a pyramid."""
    is_volume, count = proxy.frames == 1, proxy.frames * proxy.grid.size[2]
    chosen, step = (0, count // 2, count - 1), 1 + max(proxy.grid.size[:2]) // 160
    planes = np.array(
        [(proxy.read(0)[at] if is_volume else proxy.read(at)[0])[::step, ::step] for at in chosen], float
    )
    planes = np.nan_to_num(planes.mean(axis=3) if planes.ndim == 4 else planes, posinf=0, neginf=0)
    outlines = _filled(planes > 0)
    common = outlines.min(axis=0)
    shared = common.sum() / max(outlines.any(axis=0).sum(), 1)
    is_still = shared > _SAME_OUTLINE and planes.min() >= 0 and _likeness(planes, common) > _SAME_VIEW
    if is_still and _is_sector(common):
        return "time", _AS_TIME.format(", since every plane shows the same sector") * is_volume
    if is_volume:
        return "space", _AS_SPACE.format("") * bool(is_still and proxy.grid.step[2] == 1 and not common.all())
    if shared < _PYRAMID:
        return "space", _AS_SPACE.format(", since the planes' outlines differ")
    return "time", _AS_TIME.format("")


def _filled(shown: np.ndarray) -> np.ndarray:
    """From the first to the last of each row, so that black blood is inside."""
    return np.maximum.accumulate(shown, 2) & np.maximum.accumulate(shown[..., ::-1], 2)[..., ::-1]


def _likeness(planes: np.ndarray, inside: np.ndarray) -> float:
    """The least correlation between the planes, of means over blocks that hide the speckle. 0 for a label map."""
    rows, columns = np.nonzero(inside)
    blocks = np.unique(rows // 8 * inside.shape[1] + columns // 8, return_inverse=True)[1]
    if blocks.max(initial=0) < 20 or len(np.unique(planes[0])) < 32:
        return 0.0
    with np.errstate(all="ignore"):
        return float(
            np.corrcoef([np.bincount(blocks, plane[inside]) / np.bincount(blocks) for plane in planes]).min()
        )


def _is_sector(outline: np.ndarray) -> bool:
    for axis in 0, 1:
        widths = np.trim_zeros(outline.sum(axis=axis))
        if abs(widths[len(widths) // 5] - widths[4 * len(widths) // 5]) > _TAPER * widths.max():
            return True
    return False
