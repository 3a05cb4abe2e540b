"""One DICOM file's header, and the plain values in it."""

from functools import cache
from pathlib import Path
from typing import Any

import pydicom
from pydicom.datadict import tag_for_keyword
from pydicom.tag import BaseTag

from sonofuse.core.errors import InputError
from sonofuse.io.reading import existing_file

GE_EXPORT = (
    "Export it as a Cartesian volume, or open it in 3D Slicer with the SlicerHeart extension and save it "
    "as NRRD."
)
_LARGE = 1 << 16  # longer values, such as vendors' raw data, stay on disk


def read_header(path: Path) -> tuple[pydicom.Dataset, int]:
    """The elements before the pixels, and where they end."""
    with existing_file(path).open("rb") as file:
        if file.read(9) == b"KRETZFILE":
            raise InputError(path, "is a GE Kretz 3D volume, a proprietary format", GE_EXPORT)
        file.seek(0)
        return pydicom.dcmread(file, defer_size=_LARGE, stop_before_pixels=True, force=True), file.tell()


def text(dataset: Any, keyword: str) -> str:
    """A value stored as ASCII, taken from the raw bytes: pydicom's conversion would double a series' time."""
    element = dataset.get_item(_tag(keyword))
    value = None if element is None else element.value
    if isinstance(value, bytes):
        return value.decode("latin-1").strip("\0 ")
    if isinstance(value, pydicom.multival.MultiValue | list):
        return "\\".join(map(str, value))
    return "" if value is None else str(value)


def numbers(dataset: Any, keyword: str) -> tuple[float, ...]:
    """A decimal or integer string."""
    return tuple(float(part) for part in text(dataset, keyword).split("\\") if part.strip())


def private(dataset: pydicom.Dataset, group: int, creator: str, element: int) -> Any:
    """A vendor's value, or None. Under implicit VR it is bytes."""
    try:
        return dataset.private_block(group, creator)[element].value
    except KeyError:
        return None


@cache
def _tag(keyword: str) -> BaseTag:
    return BaseTag(tag_for_keyword(keyword) or 0)
