"""DICOM SEG, as one label map."""

from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import iter_pixels
lazy from skimage.color import lab2rgb

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.labels import Segment, hex_colour
from sonofuse.io.dicom.header import numbers
from sonofuse.io.dicom.planes import functional_groups
from sonofuse.io.proxy import ImageProxy, check_grid

_OVERLAP = "Where segments overlap, the later one is kept."


def open_segmentation(path: Path, dataset: Dataset) -> ImageProxy:
    """Its labels are the segments' numbers. Planes that it leaves out are empty."""
    planes = list(functional_groups(dataset))
    grid, slices = _grid(path, dataset, planes)
    labels, overlaps = np.zeros(grid.shape, np.min_scalar_type(max(_segments(dataset)))), False
    least = dataset.get("MaximumFractionalValue", 1) / 2
    for values, z, stored in zip(planes, slices, iter_pixels(path), strict=True):
        if dataset.SegmentationType == "LABELMAP":
            labels[z] = stored
        else:
            overlaps = overlaps or labels[z][stored >= least].any()
            labels[z] = np.maximum(labels[z], (stored >= least) * values.ReferencedSegmentNumber)
    return ImageProxy(grid, lambda _: labels, notes=(_OVERLAP,) * bool(overlaps), segments=_segments(dataset))


def _segments(dataset: Dataset) -> dict[int, Segment]:
    def colour(lab: list[int]) -> str:
        return hex_colour(lab2rgb(np.divide(lab, 0xFFFF) * (100, 255, 255) - (0, 128, 128)))

    return {
        int(item.SegmentNumber): Segment(
            str(item.get("SegmentLabel") or ""),
            colour(lab) if (lab := item.get("RecommendedDisplayCIELabValue")) else None,
        )
        for item in dataset.SegmentSequence
        if item.SegmentNumber
    }


def _grid(path: Path, dataset: Dataset, planes: list[Dataset]) -> tuple[Grid, np.ndarray]:
    """And the slice of each plane."""
    first = planes[0]
    across, down = np.reshape(numbers(first, "ImageOrientationPatient"), (2, 3))
    positions, normal = (
        np.array([numbers(plane, "ImagePositionPatient") for plane in planes]),
        np.cross(across, down),
    )
    offsets = positions - (origin := positions[(positions @ normal).argmin()])
    depths = offsets @ normal
    gaps = np.diff(np.sort(depths))
    stated = [
        *numbers(first, "SpacingBetweenSlices"),
        *np.sort(gaps[gaps > 0.02])[:1],
        *numbers(first, "SliceThickness"),
    ]
    for step in filter(None, np.abs(stated)):
        slices = np.rint(depths / step).astype(int)
        onward = offsets[slices.argmax()] / slices.max() if slices.max() else step * normal
        if np.abs(offsets - np.outer(slices, onward)).max() < 0.1 * step:
            size, spacing = (
                (dataset.Columns, dataset.Rows, slices.max() + 1),
                numbers(first, "PixelSpacing")[::-1],
            )
            axes = np.column_stack([across, down, onward / np.linalg.norm(onward)])
            return check_grid(
                path, Grid(size, (*spacing, float(np.linalg.norm(onward))), origin, axes)
            ), slices
    raise InputError(
        path, "is a DICOM SEG whose slices are unevenly spaced", "Save it as .seg.nrrd with 3D Slicer."
    )
