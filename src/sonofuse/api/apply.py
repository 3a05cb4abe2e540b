"""Carrying images, labels, points and meshes between an echo and its scan."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sonofuse.api.files import write
from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.points import PointSet
from sonofuse.core.transforms import Transform
from sonofuse.filters.resample import resample
from sonofuse.io.formats import PICTURES, open_image
from sonofuse.io.images import Choice, Spacing, map_frames, read_image, read_labels
from sonofuse.io.meshes import is_mesh, moved, read_mesh
from sonofuse.io.outputs import check_output, staged_file
from sonofuse.io.points import holds_points, read_points
from sonofuse.io.reading import FilePath, has_suffix, parsing
from sonofuse.io.records import RECORD, fingerprint, grid_from_record, read_record

Side = Literal["echo", "scan"]

_FEW_VALUES = 32
_FLAT_SHARE = 0.7  # of a label map's voxels, at least this share equal their neighbour


def apply(
    result: FilePath,
    file: Any,
    *,
    to: Side,
    out: FilePath | None = None,
    labels: bool | None = None,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
) -> Any:
    """Carry an image, labels, points or a mesh from the echo to the scan, or back.

    Parameters
    ----------
    result
        The folder that `register` wrote.
    file
        A path, an image, a `PointSet`, an array of points with a row of (x, y, z) each, or a `meshio.Mesh`.
    to
        Where it is to go. An image arrives on that side's grid, with 0 where it does not reach.
    out
        A file to write it to.
    labels
        Whether an image is a label map, whose values are never mixed. By default its values decide.
    series, phase, spacing
        As for `read`.
    """
    from sonofuse.io.transforms import read_transform

    record, folder = read_record(result, "fusion"), Path(result).expanduser()
    if record.get("verdict") == "failed":
        raise InputError(f"{result} holds a registration that failed. Its report says why: register again.")
    transforms = [folder / "echo_to_scan.h5", folder / "scan_to_echo.h5"]
    inputs = [file, folder / RECORD, *transforms]
    if out is not None:
        check_output(out, inputs, folder=False)
    with parsing(folder / RECORD, "a sonofuse result"):
        echo_grid, scan_grid = grid_from_record(record["echo_grid"]), grid_from_record(record["scan_grid"])
    if out is not None:
        _spare_registered(Path(out).expanduser(), record)
    carried = carry(
        file,
        to=to,
        echo_to_scan=read_transform(transforms[0]),
        scan_to_echo=read_transform(transforms[1]),
        echo_grid=echo_grid,
        scan_grid=scan_grid,
        labels=labels,
        series=series,
        phase=phase,
        spacing=spacing,
    )
    if out is not None:
        with staged_file(out, inputs) as staged:
            write(PointSet(carried) if isinstance(carried, np.ndarray) else carried, staged)
    return carried


def _spare_registered(out: Path, record: dict[str, Any]) -> None:
    """A result holds no paths, so its echo and scan are known by their contents."""
    try:
        if open_image(out).grid.size not in (
            tuple(record[f"{side}_grid"]["size"]) for side in ("echo", "scan")
        ):
            return
        image = read_image(out)
    except InputError:
        return
    chosen = record.get("options", {}).get("frame") or 0
    present = fingerprint(image.frame(min(chosen, image.frames - 1)))
    for side in "echo", "scan":
        if record.get("sha256", {}).get(side) == present:
            raise InputError(
                f"{out} is the {side} that was registered, and would be replaced. Name a new file."
            )


def carry(
    thing: Any,
    *,
    to: Side,
    echo_to_scan: Transform,
    scan_to_echo: Transform,
    echo_grid: Grid,
    scan_grid: Grid,
    labels: bool | None = None,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
) -> Any:
    """`apply` with the registration in memory. Points move forwards, and voxels are fetched backwards."""
    if to not in ("echo", "scan"):
        raise InputError(f"The destination {to!r} is unknown. Choose to='echo' or to='scan'.")
    sides = [("echo", echo_grid, echo_to_scan), ("scan", scan_grid, scan_to_echo)]
    (origin, home, forward), (_, grid, backward) = sides if to == "scan" else sides[::-1]
    if is_path := isinstance(thing, str | os.PathLike):
        thing = (
            read_points(thing, origin)
            if holds_points(thing)
            else read_mesh(thing)
            if is_mesh(thing)
            else thing
        )
    if isinstance(thing, PointSet):
        return replace(thing, positions=forward(thing.positions))
    if hasattr(thing, "cells"):
        return moved(thing, forward(thing.points))
    if isinstance(thing, np.ndarray | list | tuple) and np.ndim(thing) <= 2 and np.shape(thing)[-1:] == (3,):
        return forward(thing)

    image = read_image(thing, series=series, phase=phase, spacing=spacing)
    if labels is None:
        labels = (is_path and has_suffix(thing, ".seg.nrrd")) or looks_like_labels(image.volume)
    if labels and is_path and has_suffix(thing, *PICTURES):  # its colours are labels, not Doppler
        image = read_image(read_labels(thing), spacing=spacing)
    source = image.grid if image.grid.spacing or image.grid.size != home.size else home
    if source.spacing is None:
        raise InputError(f"{image.name} has no spacing, and is not the size of the {origin}. Give --spacing.")
    misplaced = f"If it belongs to the {to}, carry it with --to {origin}."
    if source.matches(grid) and not source.matches(home):
        raise InputError(f"{image.name} is already on the grid of the {to}. {misplaced}")

    def move(frame: Image) -> Image:
        known = np.ones(source.shape, bool) if frame.field_of_view is None else frame.field_of_view
        reached = resample(known, source, grid, backward, nearest=True).view(bool)
        if not reached.any():
            raise InputError(f"{image.name} would land wholly outside the {to}. {misplaced}")
        volume = resample(frame.volume, source, grid, backward, nearest=bool(labels))
        return replace(frame, volume=volume, grid=grid, field_of_view=None if labels else reached)

    return map_frames(read_labels(image) if labels else image, move)


def looks_like_labels(volume: np.ndarray) -> bool:
    """Whole numbers that are few, or that fill flat regions. Noise makes any real image neither."""
    if volume.dtype.kind == "f" and not np.array_equal(volume, np.rint(volume)):
        return False
    rows = volume.reshape(-1, volume.shape[-1])
    rows = rows[:: 1 + 2 * (rows.size // 2**22)]
    values, counts = np.unique(rows, return_counts=True)
    inside = (rows != values[counts.argmax()])[:, 1:] & (rows != values[0])[
        :, 1:
    ]  # not background or padding
    return len(values) <= _FEW_VALUES or bool((rows[:, 1:] == rows[:, :-1])[inside].mean() > _FLAT_SHARE)
