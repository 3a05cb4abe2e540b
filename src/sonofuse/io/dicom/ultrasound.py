"""Ultrasound files, whose planes are moments in time unless a vendor's tags make them slices."""

import mmap
import struct
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from sonofuse.core.errors import InputError
from sonofuse.core.grid import RAS_SIGNS, Grid
from sonofuse.io.dicom.header import GE_EXPORT, numbers, private, text
from sonofuse.io.dicom.pixels import Pixels
from sonofuse.io.proxy import ImageProxy, check_grid

_PHILIPS_CARTESIAN = "1.2.840.113543.6.6.1.3.10002"
_AFFINITI = "Philips US Imaging DD 036"
_CREATORS_BYTES = 4096  # GE's group follows the pixels, and starts with the names of its creators
_CENTIMETRES = 3
_IMAGE_2D = 1


def layout(dataset: pydicom.Dataset, pixels: Pixels) -> tuple[Grid, int, tuple[str, ...]]:
    """The grid, the number of frames, and notes."""
    if text(dataset, "SOPClassUID") == _PHILIPS_CARTESIAN or (0x3001, 0x1001) in dataset:
        slices = _unpack(dataset[0x3001, 0x1001].value, "<I")
        steps = dataset.PhysicalDeltaX, dataset.PhysicalDeltaY, _unpack(dataset[0x3001, 0x1003].value, "<d")
        # It has no patient orientation. 3D Slicer takes its axes for RAS, so results line up there.
        grid = Grid((*pixels.size, slices), tuple(10 * step for step in steps), direction=np.diag(RAS_SIGNS))
        return grid, pixels.planes, ()
    spacing = _decimals(private(dataset, 0x200D, _AFFINITI, 0x03))
    if len(spacing) == 3 and pixels.planes > 1:
        size = _decimals(private(dataset, 0x200D, _AFFINITI, 0x01))
        slices = (
            int(size[2])
            if len(size) == 3 and size[2] >= 1 and pixels.planes % size[2] == 0
            else pixels.planes
        )
        return Grid((*pixels.size, slices), spacing), pixels.planes // slices, ()
    spacing, notes = _region_spacing(dataset, pixels)
    return Grid(pixels.size, spacing or numbers(dataset, "PixelSpacing")[1::-1] or None), pixels.planes, notes


def open_clip(dataset: pydicom.Dataset, pixels: Pixels, modality: str | None) -> ImageProxy:
    grid, frames, notes = layout(dataset, pixels)
    check_grid(pixels.path, grid, frames)
    slices = grid.size[2]
    pixels.check(frames * slices)
    if grid.ndim == 2:
        refuse_proprietary(dataset, pixels.path, *pixels.extent)
        if _contains(pixels.path, b"GEMS_Ultrasound_MovieGroup", pixels.extent[1], _CREATORS_BYTES):
            notes += (f"Only the screen capture is read, not GE's raw data. Is it a volume? {GE_EXPORT}",)
    slope, intercept = (
        (numbers(dataset, "RescaleSlope") or (1,))[0],
        (numbers(dataset, "RescaleIntercept") or (0,))[0],
    )

    def read(frame: int) -> np.ndarray:
        voxels = np.stack([pixels.read(frame * slices + z) for z in range(slices)])
        return voxels if (slope, intercept) == (1, 0) else voxels * np.float32(slope) + np.float32(intercept)

    return ImageProxy(grid, read, frames, modality, notes)


def refuse_proprietary(dataset: pydicom.Dataset, path: Path, start: int, stop: int) -> None:
    """Refuse a volume that only its vendor can decode. The pixels, `start` to `stop`, are a screenshot."""
    if "KRETZ_US" in _creators(dataset, 0x7FE1) or _contains(path, b"KRETZ_US", stop, _CREATORS_BYTES):
        raise InputError(path, "holds GE Kretz 3D ultrasound, a proprietary format", GE_EXPORT)
    philips = any(name.startswith("Philips US Imaging") for name in _creators(dataset, 0x200D))
    if philips and ("Rows" not in dataset or _contains(path, b"UDM_USD_DATATYPE_DIN_3D", 0, start)):
        raise InputError(
            path,
            "holds native Philips 3D ultrasound, a proprietary format",
            "Open it in QLAB and export it as Cartesian DICOM.",
        )


def _region_spacing(dataset: pydicom.Dataset, pixels: Pixels) -> tuple[tuple[float, ...], tuple[str, ...]]:
    regions = [
        region
        for region in dataset.get("SequenceOfUltrasoundRegions") or ()
        if region.get("RegionSpatialFormat") == _IMAGE_2D
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
        and region.get("PhysicalDeltaX")
        and region.get("PhysicalDeltaY")
    ]
    if not regions:
        return (), ()
    boxes = np.array(
        [
            [region.get(f"RegionLocation{end}") or 0 for end in ("MinX0", "MinY0", "MaxX1", "MaxY1")]
            for region in regions
        ]
    )
    spacings = 10 * np.abs([(region.PhysicalDeltaX, region.PhysicalDeltaY) for region in regions])
    largest, notes = np.argmax((boxes[:, 2:] - boxes[:, :2]).prod(axis=1)), []
    if not np.allclose(spacings, spacings[largest], rtol=1e-3):
        notes.append("The image's regions differ in spacing. That of the largest is used.")
    if np.any(boxes[largest, 2:] > pixels.size):
        notes.append(
            "The calibrated region runs past the image, which may have been resized since: its spacing may "
            "be stale. Check it, and correct it with --spacing."
        )
    return tuple(spacings[largest]), tuple(notes)


def _creators(dataset: pydicom.Dataset, group: int) -> list[str]:
    return [str(name) for name in dataset.private_creators(group)]


def _contains(path: Path, marker: bytes, start: int, length: int) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(marker, start, start + length) >= 0


def _unpack(value: Any, kind: str) -> Any:
    return struct.unpack(kind, value)[0] if isinstance(value, bytes) else value


def _decimals(value: Any) -> tuple[float, ...]:
    parts = value.decode("latin-1") if isinstance(value, bytes) else value
    try:
        return tuple(map(float, parts.strip("\0 ").split("\\") if isinstance(parts, str) else parts or ()))
    except (ValueError, TypeError):
        return ()
