"""Images in SimpleITK's memory, and the formats that only ITK reads and writes."""

import locale
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.io.blocks import inflate
from sonofuse.io.proxy import ImageProxy, check_grid, holds_colour
from sonofuse.io.reading import cut_short, existing_file, has_suffix

_HEADER_BYTES = {".gipl": 256, ".mrc": 1024, ".rec": 1024, ".img": 0, ".sdt": 0}
_DATA_SUFFIXES = {".hdr": ".img", ".spr": ".sdt"}
_PRINT_DPI = np.array([1, 25.4, 72, 96, 100, 120, 144, 150, 180, 192, 200, 240, 300, 400, 600, 1200])


@contextmanager
def quiet() -> Iterator[None]:
    """Keep ITK's warnings, which name its source files, off the terminal, and undo its changes of locale."""
    shown = sitk.ProcessObject.GetGlobalWarningDisplay()
    language = locale.setlocale(locale.LC_ALL)  # its VTK code leaves the whole process in ASCII
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    try:
        yield
    finally:
        sitk.ProcessObject.SetGlobalWarningDisplay(shown)
        locale.setlocale(locale.LC_ALL, language)


def read_header(path: Path) -> Any:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with quiet():
        if not (kind := reader.GetImageIOFromFileName(str(path))):
            raise InputError(
                path, "is not in a known image format", "Use DICOM, NIfTI, NRRD, MetaImage, PNG or TIFF."
            )
        reader.SetImageIO(kind)
        reader.ReadImageInformation()
    return reader


def open_itk(path: Path) -> ImageProxy:
    check_container(path)
    reader = read_header(path)
    check_grid(path, grid_of(reader), prod(reader.GetSize()[3:]))
    _check_length(path, reader)
    with quiet():
        stored = open_sitk(reader.Execute(), path)
    if reader.GetImageIO() not in (
        "TIFFImageIO",
        "JPEG2000ImageIO",
        "PNGImageIO",
        "JPEGImageIO",
        "BMPImageIO",
    ):
        return stored
    # These formats have no distance between slices, and their resolution is often that of a print.
    if stored.grid.ndim == 3 or np.isclose(25.4 / stored.grid.step[0], _PRINT_DPI, 1e-3).any():
        return replace(stored, grid=Grid(stored.grid.size))
    return replace(stored, notes=("The spacing comes from the picture's resolution tag. Check it.",))


def open_sitk(image: Any, name: object) -> ImageProxy:
    grid = check_grid(name, grid_of(image))
    voxels = sitk.GetArrayFromImage(image).reshape(-1, *grid.shape, image.GetNumberOfComponentsPerPixel())
    if not holds_colour(name, voxels.dtype, voxels.shape[-1]):
        voxels = np.moveaxis(voxels, -1, 0).reshape(-1, *grid.shape)
    return ImageProxy(grid, lambda frame: voxels[frame], len(voxels), is_silent=len(voxels) == 1)


def write_itk(path: Path, grid: Grid, volume: np.ndarray) -> None:
    with quiet():
        sitk.WriteImage(Image(volume, grid).to_sitk(), str(path))


def check_container(path: Path) -> None:
    """Refuse a cut TIFF, of which ITK would keep the first pages, and a cut HDF5 file."""
    size = path.stat().st_size
    with path.open("rb") as file:

        def number(layout: str, at: int) -> int:
            file.seek(min(at, size))
            if len(data := file.read(struct.calcsize(layout))) < struct.calcsize(layout):
                raise cut_short(path)
            return struct.unpack(layout, data)[0]

        head = file.read(16)
        if head.startswith(b"\x89HDF\r\n\x1a\n"):
            if number("<Q", {0: 40, 1: 44}.get(number("B", 8), 28)) > size:  # the end-of-file address
                raise cut_short(path)
        elif head[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
            order, big = "<" if head[:1] == b"I" else ">", b"+" in head[:4]
            count, link, entry = (order + "Q", order + "Q", 20) if big else (order + "H", order + "I", 12)
            page, seen = number(link, 8 if big else 4), {0}
            while page not in seen:
                seen.add(page)
                page = number(link, page + struct.calcsize(count) + entry * number(count, page))


def _check_length(path: Path, header: Any) -> None:
    """ITK pads these formats when they are cut short."""
    values = prod(header.GetSize()) * header.GetNumberOfComponents()
    needed = values * sitk.Image([1, 1], header.GetPixelID()).GetSizeOfPixelComponent()
    plain = path.with_suffix("") if has_suffix(path, ".gz") else path
    suffix = _DATA_SUFFIXES.get(plain.suffix.lower(), plain.suffix.lower())
    if suffix == ".vtk":
        content = path.read_bytes()
        start = list(re.finditer(rb"(LOOKUP_TABLE|SCALARS|VECTORS) .*\n", content[:2048]))[-1].end()
        is_text = re.search(rb"\nASCII", content[:start])
        if len(content[start:].split()) < values if is_text else len(content) - start < needed:
            raise cut_short(path)
    elif suffix in _HEADER_BYTES:
        data = path if suffix == plain.suffix.lower() else plain.with_suffix(suffix)
        data = existing_file(data if data.exists() else f"{data}.gz")
        length = sum(map(len, inflate(data))) if has_suffix(data, ".gz") else data.stat().st_size
        if length < _HEADER_BYTES[suffix] + needed:
            raise cut_short(data)


def grid_of(header: Any) -> Grid:
    rank = header.GetDimension()
    direction = np.reshape(header.GetDirection(), (rank, rank))[:3, :3]
    return Grid(header.GetSize()[:3], header.GetSpacing()[:3], header.GetOrigin()[:3], direction)
