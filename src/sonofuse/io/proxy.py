"""What each format's reader hands back: a checked header, and a way to get the voxels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.labels import Segment
from sonofuse.io.listing import SeriesEntry
from sonofuse.io.reading import check_size


@dataclass(frozen=True, eq=False)
class ImageProxy:
    grid: Grid
    read: Callable[[int], np.ndarray]
    """One frame, ordered (z, y, x), with a last axis if it is in colour, and masked where it is padding."""
    frames: int = 1
    modality: str | None = None
    notes: tuple[str, ...] = ()
    percentages: tuple[float, ...] = ()
    """Where in the heartbeat each frame lies, if the file says."""
    read_indices: Callable[[int], np.ndarray] | None = None
    """A frame before its palette is applied: what a label map means."""
    series: tuple[SeriesEntry, ...] = ()
    """Every image in the folder."""
    companions: tuple[ImageProxy, ...] = ()
    """Of a cine stack: the cine series that cross it."""
    times: tuple[float, ...] = ()
    segments: Mapping[int, Segment] = field(default_factory=dict)
    is_silent: bool = False
    """Whether the file leaves open if its planes are slices or frames."""
    slice_distance: float | None = None
    """Where the file states this, but no spacing within a slice."""
    instances: tuple[tuple[Path, ...], ...] = ()
    """Of DICOM: each frame's files."""


def check_grid(name: object, grid: Grid, frames: int = 1) -> Grid:
    check_size(name, grid.size, frames)
    plausible = np.all(np.abs(grid.affine) < 1e9) and grid.step.min() > 1e-9
    if not plausible or abs(np.linalg.det(grid.direction)) < 0.1:
        raise InputError(name, "has an impossible spacing, origin or orientation", "Export it again.")
    return grid


def holds_colour(name: object, dtype: np.dtype, components: int) -> bool:
    """Whether a voxel's unnamed components are colours. If not they are frames, as ITK holds a sequence."""
    if dtype.kind == "f" and components == 3:
        raise InputError(name, "is a vector field, not an image", "Save one component on its own.")
    return dtype == np.uint8 and components in (3, 4)


def shear(grid: Grid) -> float:
    """The cosine of the angle, furthest from square, between two axes."""
    return float(np.abs(grid.direction.T @ grid.direction - np.eye(3)).max())


def nearest_orthogonal(direction: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(direction)
    return left @ right
