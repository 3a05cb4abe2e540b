"""PNG, JPEG and BMP, and what ImageJ says of a TIFF. Dots per inch describe a print, and are ignored."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.io.annotations import Annotations
from sonofuse.io.proxy import ImageProxy
from sonofuse.io.reading import check_size, cut_short

_GREY_MODES = ("1", "L", "I", "I;16", "I;16B", "F")
_DESCRIPTION, _RESOLUTIONS = 270, (282, 283)
_MILLIMETRES = {"mm": 1.0, "cm": 10.0, "um": 1e-3, "micron": 1e-3, "\\u00B5m": 1e-3}


def open_picture(path: Path) -> ImageProxy:
    with PIL.Image.open(path) as picture:
        check_size(path, picture.size)
        try:
            with PIL.Image.open(path) as probe:
                probe.verify()  # loading alone ignores a PNG's checksums
            picture.load()
        except OSError as error:
            raise cut_short(path) if "truncated" in str(error).lower() else error from None
        pixels = np.asarray(picture if picture.mode in _GREY_MODES else picture.convert("RGBA"))[None]
        indices = np.asarray(picture)[None] if picture.mode == "P" else pixels
        grid = Grid(picture.size, _scale(path) if picture.format == "PNG" else None)
    return ImageProxy(grid, lambda _: pixels, read_indices=lambda _: indices)


def as_imagej_has_it(path: Path, pages: ImageProxy) -> ImageProxy:
    """ITK takes a TIFF's pages for slices. ImageJ says which are frames, and how far apart they are."""
    try:
        with PIL.Image.open(path) as picture:
            tags = dict(getattr(picture, "tag_v2", {}))
    except PIL.UnidentifiedImageError:  # a type of pixel that ImageJ does not write
        return pages
    fields = dict(re.findall(r"(?m)^(\w+)=(.*)", str(tags.get(_DESCRIPTION, ""))))
    if "ImageJ" not in fields:
        return pages
    frames, (*plane, count) = int(fields.get("frames", 1)), pages.grid.size
    if int(fields.get("channels", 1)) > 1 and pages.read(0).ndim == 3:
        raise InputError(path, "has several channels", "Split them in ImageJ, and save the echo's alone.")
    if count % frames or count != int(fields.get("images", count)):
        raise cut_short(path)
    slices, unit = count // frames, _MILLIMETRES.get(fields.get("unit", ""))
    steps = [1 / float(tags.get(tag, 1)) for tag in _RESOLUTIONS] + [float(fields.get("spacing", 0))] * (
        slices > 1
    )
    return replace(
        pages,
        grid=Grid((*plane, slices), tuple(unit * step for step in steps) if unit and all(steps) else None),
        read=lambda index: pages.read(0)[index * slices : (index + 1) * slices],
        frames=frames,
        notes=(),
        times=Annotations.regular(0, 1000 * float(fields.get("finterval", 0)), frames).times,
        is_silent=frames == 1 and "spacing" not in fields,  # it calls any plain stack slices
    )


def _scale(path: Path) -> tuple[float, ...] | None:
    """The spacing that ITK keeps in a PNG's sCAL chunk, where it writes 1 for none."""
    with path.open("rb") as file:
        head = file.read(1 << 16).partition(b"IDAT")[0]
    if not (found := re.search(rb"\0\0\0(.)sCAL.", head, re.DOTALL)):
        return None
    spacing = tuple(map(float, head[found.end() :][: found[1][0] - 1].split(b"\0")))
    return None if spacing == (1, 1) else spacing
