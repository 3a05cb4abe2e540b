"""PNG, JPEG and BMP. Their dots per inch describe a print, not a patient, and are ignored."""

import re
from pathlib import Path

import numpy as np
import PIL.Image

from sonofuse.core.grid import Grid
from sonofuse.io.proxy import ImageProxy
from sonofuse.io.reading import check_size, cut_short

_GREY_MODES = ("1", "L", "I", "I;16", "I;16B", "F")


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


def _scale(path: Path) -> tuple[float, ...] | None:
    """The spacing that ITK keeps in a PNG's sCAL chunk, where it writes 1 for none."""
    with path.open("rb") as file:
        head = file.read(1 << 16).partition(b"IDAT")[0]
    if not (found := re.search(rb"\0\0\0(.)sCAL.", head, re.DOTALL)):
        return None
    spacing = tuple(map(float, head[found.end() :][: found[1][0] - 1].split(b"\0")))
    return None if spacing == (1, 1) else spacing
