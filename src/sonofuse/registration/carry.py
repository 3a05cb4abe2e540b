"""Carrying images, labels, points and meshes between an echo and its scan."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.points import PointSet
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.core.transforms import Transform
from sonofuse.filters.resample import resample
from sonofuse.io.formats import PICTURES
from sonofuse.io.images import Choice, ImageSource, Spacing, map_frames, read_image, read_labels
from sonofuse.io.meshes import is_mesh, moved, read_mesh
from sonofuse.io.points import holds_points, read_points
from sonofuse.io.reading import has_suffix

Side = Literal["echo", "scan"]


class _Mesh(Protocol):
    @property
    def cells(self) -> Any: ...


Cargo: TypeAlias = ImageSource | PointSet | _Mesh | Sequence[float] | Sequence[Sequence[float]]
Typed = TypeVar("Typed", Image, PointSet)
"""What arrives as the type that it left as."""

_FEW_VALUES = 32
_FLAT_SHARE = 0.7  # of a label map's voxels, at least this share equal their neighbour


class Leg(NamedTuple):
    """One side's grid, and the transform that maps its points to the other side."""

    grid: Grid
    onward: Transform


def carry(
    thing: Any,
    to: Side,
    legs: Mapping[str, Leg],
    provenance: Provenance,
    labels: bool | None,
    series: Choice,
    phase: Choice,
    spacing: Spacing,
) -> Any:
    """Points move forwards, and voxels are fetched backwards."""
    if to not in legs:
        raise InputError(None, "The destination {} is unknown", "Choose to='echo' or to='scan'.", repr(to))
    origin = "echo" if to == "scan" else "scan"
    (home, forward), (grid, backward) = legs[origin], legs[to]
    if is_path := isinstance(thing, str | os.PathLike):
        thing = (
            read_points(thing, origin)
            if holds_points(thing)
            else read_mesh(thing)
            if is_mesh(thing)
            else thing
        )
    if isinstance(thing, PointSet):
        return replace(thing, positions=forward(thing.positions), provenance=provenance_of(thing, provenance))
    if hasattr(thing, "cells"):
        return moved(thing, forward(thing.points), provenance)
    if isinstance(thing, np.ndarray | list | tuple) and np.ndim(thing) <= 2 and np.shape(thing)[-1:] == (3,):
        return forward(thing)

    image = read_image(thing, series=series, phase=phase, spacing=spacing)
    if labels is None:
        labels = (is_path and has_suffix(thing, ".seg.nrrd")) or looks_like_labels(image.volume)
    if labels and is_path and has_suffix(thing, *PICTURES):  # its colours are labels, not Doppler
        image = read_image(read_labels(thing), spacing=spacing)
    source = image.grid if image.grid.spacing or image.grid.size != home.size else home
    if source.spacing is None:
        raise InputError(
            image.name, f"has no spacing, and is not the size of the {origin}", "Give --spacing."
        )
    remedy = f"If it belongs to the {to}, carry it with --to {origin}."
    if source.matches(grid) and not source.matches(home):
        raise InputError(image.name, f"is already on the grid of the {to}", remedy)

    def move(frame: Image) -> Image:
        known = np.ones(source.shape, bool) if frame.field_of_view is None else frame.field_of_view
        reached = resample(known, source, grid, backward, nearest=True).view(bool)
        if not reached.any():
            raise InputError(image.name, f"would land wholly outside the {to}", remedy)
        volume = resample(frame.volume, source, grid, backward, nearest=bool(labels))
        return replace(frame, volume=volume, grid=grid, field_of_view=None if labels else reached)

    return map_frames(read_labels(image) if labels else image, move).made_from(image, provenance)


def looks_like_labels(volume: np.ndarray) -> bool:
    """Whole numbers that are few, or that fill flat regions. Noise makes any real image neither."""
    if volume.dtype.kind == "f" and not np.array_equal(volume, np.rint(volume)):
        return False
    rows = volume.reshape(-1, volume.shape[-1])
    rows = rows[:: 1 + 2 * (rows.size // 2**22)]
    values, counts = np.unique(rows, return_counts=True)
    background, padding = values[counts.argmax()], values[0]
    inside = ((rows != background) & (rows != padding))[:, 1:]
    return len(values) <= _FEW_VALUES or bool((rows[:, 1:] == rows[:, :-1])[inside].mean() > _FLAT_SHARE)
