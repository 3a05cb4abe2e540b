"""Where and when each plane of a classic or an enhanced multi-frame file was taken."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pydicom

from sonofuse.io.dicom.header import numbers, text
from sonofuse.io.dicom.pixels import Pixels
from sonofuse.io.reading import cut_short

_AIR = -1024


@dataclass(frozen=True)
class Plane:
    pixels: Pixels
    index: int
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    """The directions of a row and of a column."""
    spacing: tuple[float, ...]
    """Along a row, then along a column; empty if unknown."""
    thickness: float
    rescale: tuple[float, float]
    padding: int | None
    """The stored value of pixels outside a CT's circle."""
    percentage: float | None
    trigger: float | None
    order: tuple[Any, ...]
    """Sorts the planes of one position by time."""
    contrast: tuple[str, ...]
    """Differs between planes that show different things: magnitude and phase, or two echoes."""
    acquisition: str


def read_planes(dataset: pydicom.Dataset, pixels: Pixels) -> list[Plane]:
    """Empty for a file that does not place its planes in space."""
    if (
        "ImagePositionPatient" in dataset and pixels.planes == 1
    ):  # even beside the stray groups that some tools add
        planes = [_plane(dataset, dataset, pixels, 0)]
    elif "PerFrameFunctionalGroupsSequence" not in dataset:
        planes = []
    else:
        if len(dataset.PerFrameFunctionalGroupsSequence) != pixels.planes:
            raise cut_short(pixels.path)
        planes = [
            _plane(dataset, values, pixels, index)
            for index, values in enumerate(functional_groups(dataset))
            if text(values, "DataType") in ("", "TISSUE_INTENSITY")  # ultrasound may add planes of flow
        ]
    return planes if all(len(p.position) == 3 and len(p.orientation) == 6 for p in planes) else []


def functional_groups(dataset: pydicom.Dataset) -> Iterator[pydicom.Dataset]:
    """For each plane, the values of its own groups and of the shared ones, side by side."""

    def flatten(groups: pydicom.Dataset) -> dict:
        items = (
            group.value[0] for group in groups if group.VR == "SQ" and group.value and not group.is_private
        )
        return {tag: element for item in items for tag, element in item.items()}

    shared = flatten((dataset.get("SharedFunctionalGroupsSequence") or [pydicom.Dataset()])[0])
    for own in dataset.PerFrameFunctionalGroupsSequence:
        yield pydicom.Dataset(shared | flatten(own))


def _plane(dataset: pydicom.Dataset, values: pydicom.Dataset, pixels: Pixels, index: int) -> Plane:
    def first(*keywords: str) -> float | None:
        return next((found[0] for keyword in keywords if (found := numbers(values, keyword))), None)

    def binary(keyword: str) -> Any:
        return values.get(keyword) if keyword in values else None

    position, orientation = (
        numbers(values, "ImagePositionPatient"),
        numbers(values, "ImageOrientationPatient"),
    )
    if not position or not orientation:
        position, orientation = (
            tuple(binary(key) or ()) for key in ("ImagePositionVolume", "ImageOrientationVolume")
        )
    slope, intercept = first("RescaleSlope") or 1.0, first("RescaleIntercept") or 0.0
    padding = dataset.get("PixelPaddingValue") if text(dataset, "Modality") == "CT" else None
    if padding is not None and padding > pixels.value_range[1]:
        padding -= 2**16  # a signed value that was stored as unsigned
    trigger = binary("NominalCardiacTriggerDelayTime")
    trigger = first("TriggerTime") if trigger is None else trigger
    share, siemens = (
        binary("NominalPercentageOfCardiacPhase"),
        re.search(r"TP(\d+)PC", text(dataset, "ScanOptions")),
    )
    return Plane(
        pixels,
        index,
        position,
        orientation,
        numbers(values, "PixelSpacing")[1::-1],
        abs(first("SpacingBetweenSlices", "SliceThickness") or 1.0),
        (slope, intercept),
        padding if padding is not None and padding * slope + intercept < _AIR else None,
        float(siemens[1]) if share is None and siemens else share,
        trigger,
        (
            trigger or 0,
            binary("TemporalPositionTimeOffset") or 0,
            binary("TemporalPositionIndex") or first("TemporalPositionIdentifier") or 0,
            text(dataset, "ContentDate") + text(dataset, "ContentTime"),
            numbers(dataset, "InstanceNumber"),
            index,
        ),
        (
            text(values, "ImageType") or text(values, "FrameType"),
            *(text(values, key) for key in ("EchoNumbers", "ComplexImageComponent")),
            str(binary("EffectiveEchoTime")),
        ),
        text(dataset, "AcquisitionNumber"),
    )
