"""The regions of a scan to measure: the user's labels, or the heart's own structures and segments."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sonofuse.anatomy.segments import SEGMENTS, segment_numbers
from sonofuse.anatomy.structures import LV, MYOCARDIUM, STRUCTURES
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.io.images import ImageSource, read_labels
from sonofuse.models.detection import RECOGNISED
from sonofuse.models.segmentation.outlines import Outlines
from sonofuse.registration.methods.sides import Target

_SEGMENT_LABELS = 100  # added to a segment's number


class RegionMaps(NamedTuple):
    maps: tuple[Image, ...]
    """Labels on the scan's grid. Regions that overlap are in different maps."""
    names: Mapping[int, str]


def read_regions(source: ImageSource, scan: Target) -> RegionMaps:
    if isinstance(source, str) and source.lower() == "auto":
        return _heart_regions(scan)
    labels = read_labels(source, scan.image.grid)
    if labels.frames > 1:
        raise InputError(
            labels.name, f"has {labels.frames:d} frames", "Give the labels of the scan's one phase."
        )
    if not labels.volume.any():
        raise InputError(labels.name, "holds no regions", "Mark each with a whole number other than 0.")
    return RegionMaps((labels,), {label: segment.name for label, segment in labels.segments.items()})


def _heart_regions(scan: Target) -> RegionMaps:
    found, grid = scan.detection, scan.image.grid
    heart = Outlines.from_detection(found, scan.image) if found.prediction.is_heart else None
    if heart is None or heart.confidence < RECOGNISED or not {LV, MYOCARDIUM} <= set(heart.by_label):
        cause = "shows no left ventricle to a bundled model, so its regions cannot be found"
        raise InputError(scan.image.name, cause, "Give --regions a file of labels.")
    structures, segments = heart.labels_on(grid), np.zeros(grid.shape, np.uint8)
    wall = heart.in_line(grid.points(structures == MYOCARDIUM))
    segments[structures == MYOCARDIUM] = _SEGMENT_LABELS + segment_numbers(
        wall, heart.by_label[LV].points, heart.pose
    )
    names = {label: name for name, label in STRUCTURES.items()} | dict(
        enumerate(SEGMENTS, _SEGMENT_LABELS + 1)
    )
    return RegionMaps((Image(structures, grid), Image(segments, grid)), names)
