"""Reading, writing, describing and converting files."""

from __future__ import annotations

import csv
import io
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sonofuse.api.study import draft_manifest
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.points import PointSet
from sonofuse.io.dicom import SeveralSeriesError
from sonofuse.io.formats import PICTURES, check_writable, name_of, open_image
from sonofuse.io.images import Choice, ImageSource, Spacing, load, read_image, write_image
from sonofuse.io.meshes import is_mesh, read_mesh, write_mesh
from sonofuse.io.outputs import check_output, staged_file
from sonofuse.io.points import holds_points, read_points, write_points
from sonofuse.io.reading import FilePath, has_suffix, parsing
from sonofuse.io.tables import write_table

if TYPE_CHECKING:
    from meshio import Mesh


@dataclass(frozen=True, repr=False)
class ImageInfo:
    """An image's geometry, x first, in LPS millimetres. Of a folder with several images, only `series`."""

    size: tuple[int, ...] | None = None
    spacing: tuple[float, ...] | None = None
    origin: tuple[float, ...] | None = None
    direction: tuple[float, ...] | None = None
    """A 3×3 matrix, row by row as in SimpleITK, whose columns are the directions of the axes."""
    frames: int | None = None
    percentages: tuple[float, ...] = ()
    dtype: str | None = None
    modality: str | None = None
    notes: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    manifest: tuple[dict[str, str], ...] = ()
    """Of a study folder, a draft for `batch`. Paths are relative to `out`, or else to the working folder."""

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        def numbers(values: Any, between: str = ", ") -> str:
            return between.join(f"{round(value, 6) + 0:g}" for value in values)

        rows = {}
        if self.size:
            shares = f" at {numbers(self.percentages)}% of the heartbeat" if self.percentages else ""
            rows = {
                "size": [numbers(self.size, " × ")],
                "spacing": [f"{numbers(self.spacing, ' × ')} mm" if self.spacing else "unknown"],
                "origin": [f"{numbers(self.origin)} (LPS)"],
                "direction": [numbers(row) for row in np.reshape(self.direction or (), (3, 3))],
                "frames": [f"{self.frames}{shares}"],
                "type": [str(self.dtype)],
                "modality": [self.modality or "unknown"],
            }
        rows |= {"notes": list(self.notes), "series": list(self.series)}
        text = "\n".join(f"{'' if i else key:<11}{line}" for key in rows for i, line in enumerate(rows[key]))
        table = io.StringIO()
        cells = [row.values() for row in self.manifest]
        csv.writer(table, lineterminator="\n").writerows([*self.manifest[:1], *cells])
        return f"{text}\n\n{table.getvalue()}".strip()


def read(source: ImageSource, *, series: Choice = None, phase: Choice = None, spacing: Spacing = None) -> Any:
    """Read an `Image`; or, where the file's name says so, a `PointSet` or a `meshio.Mesh`.

    Parameters
    ----------
    source
        A file, a folder of DICOM files, a SimpleITK or nibabel image, or an array ordered (z, y, x).
    series
        In a DICOM folder that holds several, the number or description of one. `info` lists them.
    phase
        The one frame or cardiac phase to keep, counted from 0, or a percentage such as "75%". Without it
        the result is a sequence, whose frames load when asked for.
    spacing
        In mm, in place of the file's: one number, or one for each axis, x first.
    """
    if isinstance(source, str | os.PathLike):
        if holds_points(source):
            return read_points(source)
        if is_mesh(source):
            return read_mesh(source)
    return read_image(source, series=series, phase=phase, spacing=spacing)


def write(thing: ImageSource | PointSet | Mesh, path: FilePath) -> None:
    """Write an image, points or a mesh in the format that the name says, whole or not at all."""
    if isinstance(thing, PointSet):
        write_points(thing, path)
    elif hasattr(thing, "cells"):
        write_mesh(thing, path)
    else:
        write_image(thing, path)


def info(
    path: ImageSource,
    *,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    out: FilePath | None = None,
) -> ImageInfo:
    """Describe an image, list the series in a DICOM folder, or draft the manifest of a study folder.

    `out` is a new file for the manifest. The other options are those of `read`.
    """
    folder = Path(path).expanduser() if isinstance(path, str | os.PathLike) else None
    if out is not None and check_output(out, folder=False).exists():
        raise InputError(f"{out} exists, and may hold your edits. Remove it, or choose another name.")
    rows = []
    if folder and folder.is_dir() and series is None:
        with parsing(folder, "a folder of images"):
            rows = draft_manifest(folder.absolute())
    if out is not None and not rows:
        raise InputError(
            f"No echo was found in {name_of(path)}. Name a folder of cases in which each echo is DICOM, "
            "or has echo, us, tte or tee in its name."
        )
    home = Path(out or "manifest.csv").expanduser().absolute().parent.resolve()
    for row in rows:
        row |= {key: _relative(Path(row[key]), home) for key in ("echo", "scan") if row[key]}
    if out is not None:
        write_table(out, rows)
    try:
        described = (
            _info(path, series, phase, spacing) if len({row["echo"] for row in rows}) < 2 else ImageInfo()
        )
    except InputError:
        if not rows:
            raise
        described = ImageInfo()
    return replace(described, manifest=tuple(rows))


def _relative(path: Path, home: Path) -> str:
    """Links among the files keep their names, which say what format they are."""
    return Path(os.path.relpath(path.parent.resolve() / path.name, home)).as_posix()


def _info(path: ImageSource, series: Choice, phase: Choice, spacing: Spacing) -> ImageInfo:
    if isinstance(path, Image):
        return _describe(read_image(path, phase=phase, spacing=spacing))
    try:
        stored = open_image(path, series)
    except SeveralSeriesError as error:
        return ImageInfo(
            notes=("The folder holds several images. Choose one with --series.",), series=error.series
        )
    described = _describe(load(stored, name_of(path), phase, spacing))
    return replace(described, percentages=stored.percentages if phase is None else (), series=stored.series)


def convert(
    image: ImageSource, out: FilePath, *, series: Choice = None, phase: Choice = None, spacing: Spacing = None
) -> Any:
    """Write an image, points or a mesh in another format, and return it. The options are those of `read`."""
    check_output(out, [image], folder=False)
    if not holds_points(out) and not has_suffix(out, ".stl", ".ply", ".vtu"):
        check_writable(out)
    thing = read(image, series=series, phase=phase, spacing=spacing)
    with staged_file(out, [image]) as staged:
        write(thing, staged)
    if has_suffix(out, *PICTURES) and thing.grid.spacing:
        return replace(thing, notes=(*thing.notes, "A picture does not keep an image's position in space."))
    return thing


def _describe(image: Image) -> ImageInfo:
    grid = image.grid
    return ImageInfo(
        grid.size[: grid.ndim],
        grid.spacing and grid.spacing[: grid.ndim],
        tuple((grid.origin + 0).tolist()),
        tuple((grid.direction + 0).ravel().tolist()),
        image.frames,
        dtype=image.volume.dtype.name,
        modality=image.modality,
        notes=image.notes,
    )
