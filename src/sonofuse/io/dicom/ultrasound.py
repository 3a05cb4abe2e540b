"""Ultrasound files, whose planes are moments in time unless their tags make them slices."""

import mmap
import struct
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from sonofuse.core.errors import InputError
from sonofuse.core.grid import RAS_SIGNS, Grid
from sonofuse.io.annotations import frame_times
from sonofuse.io.archives import through_folder
from sonofuse.io.dicom.header import GE_EXPORT, numbers, private, text
from sonofuse.io.dicom.pixels import Pixels
from sonofuse.io.proxy import ImageProxy, check_grid
from sonofuse.io.reading import cut_short
from sonofuse.io.video import open_video

_PHILIPS_CARTESIAN = "1.2.840.113543.6.6.1.3.10002"
_AFFINITI = "Philips US Imaging DD 036"
_CREATORS_BYTES = 4096  # GE's group follows the pixels, and starts with the names of its creators
_CENTIMETRES = 3
_IMAGE_2D = 1
_SLICE_DISTANCE, _SLICE_LOCATIONS = 0x00180088, 0x00182005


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
    stated = numbers(dataset, "PixelSpacing")[1::-1]
    spacing = spacing or (() if stated == (1, 1) else stated)  # a placeholder
    if pixels.planes > 1 and text(dataset, "ManufacturerModelName") == "Artemis":
        step = numbers(dataset, "PixelAspectRatio")[0] / 1000
        return Grid((*pixels.size, pixels.planes), (step,) * 3), 1, ()
    if pixels.planes > 1 and (distance := _slice_distance(dataset)) is not None:
        return (
            Grid((*pixels.size, pixels.planes), (*spacing, distance) if spacing and distance else None),
            1,
            notes,
        )
    return Grid(pixels.size, spacing or None), pixels.planes, notes


def _slice_distance(dataset: pydicom.Dataset) -> float | None:
    """None unless the frames are slices, and 0 if they have no even distance."""
    pointers = np.ravel(dataset.get("FrameIncrementPointer") or ())
    if _SLICE_LOCATIONS in pointers:
        gaps = np.abs(np.diff(numbers(dataset, "SliceLocationVector") or (0, 0)))
        return float(gaps.mean()) * bool(np.ptp(gaps) <= 0.05 * gaps.mean())
    distance = abs((numbers(dataset, "SpacingBetweenSlices") or (0,))[0])
    return distance if _SLICE_DISTANCE in pointers or (distance and not _intervals(dataset)) else None


def _intervals(dataset: pydicom.Dataset) -> tuple[float, ...]:
    """Between frames, in ms: one for all, or one before each."""
    rates = numbers(dataset, "CineRate") or numbers(dataset, "RecommendedDisplayFrameRate")
    stated = numbers(dataset, "FrameTimeVector") or numbers(dataset, "FrameTime")
    return stated or tuple(1000 / rate for rate in rates if rate)


def _open_video(pixels: Pixels) -> ImageProxy:
    def save_and_open(folder: Path) -> ImageProxy:
        with (path := folder / "video").open("wb") as file:
            file.writelines(pixels.video)
        return open_video(path, pixels.path)

    video = through_folder(pixels.path, save_and_open)
    if video.frames < pixels.planes or video.grid.size[:2] != pixels.size:
        raise cut_short(pixels.path)
    return video


def open_clip(dataset: pydicom.Dataset, pixels: Pixels, modality: str | None) -> ImageProxy:
    grid, frames, notes = layout(dataset, pixels)
    check_grid(pixels.path, grid, frames)
    slices = grid.size[2]
    if not (video := _open_video(pixels) if pixels.is_video else None):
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
        planes = range(frame * slices, (frame + 1) * slices)
        voxels = np.stack([video.read(index)[0] if video else pixels.read(index) for index in planes])
        return voxels if (slope, intercept) == (1, 0) else voxels * np.float32(slope) + np.float32(intercept)

    intervals = _intervals(dataset)
    elapsed = np.cumsum(intervals * frames if len(intervals) == 1 else intervals)
    times, is_silent = frame_times(elapsed - elapsed[:1], frames), grid.ndim == 2 and not (intervals or video)
    return ImageProxy(
        grid,
        read,
        frames,
        modality,
        notes,
        times=times,
        is_silent=is_silent,
        instances=((pixels.path,),) * frames,
    )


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
    except ValueError, TypeError:
        return ()
