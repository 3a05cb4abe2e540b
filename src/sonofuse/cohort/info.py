"""Describing an image, a DICOM folder or a whole study."""

import csv
import io
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.cohort.discovery import draft_manifest
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.formats import name_of, open_image
from sonofuse.io.images import Choice, ImageSource, Spacing, load, read_image
from sonofuse.io.listing import SeveralSeriesError
from sonofuse.io.outputs import check_file
from sonofuse.io.reading import FilePath, parsing
from sonofuse.io.tables import write_table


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
    times: tuple[float, ...] = ()
    """Of the frames, in ms."""
    labels: tuple[str, ...] = ()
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
            shares += f", {np.diff(self.times).mean():.4g} ms apart" if self.times else ""
            rows = {
                "size": [numbers(self.size, " × ")],
                "spacing": [f"{numbers(self.spacing, ' × ')} mm" if self.spacing else "unknown"],
                "origin": [f"{numbers(self.origin)} (LPS)"],
                "direction": [numbers(row) for row in np.reshape(self.direction or (), (3, 3))],
                "frames": [f"{self.frames}{shares}"],
                "type": [str(self.dtype)],
                "modality": [self.modality or "unknown"],
            }
        rows |= {"labels": list(self.labels), "notes": list(self.notes), "series": list(self.series)}
        text = "\n".join(f"{'' if i else key:<11}{line}" for key in rows for i, line in enumerate(rows[key]))
        table = io.StringIO()
        cells = [row.values() for row in self.manifest]
        csv.writer(table, lineterminator="\n").writerows([*self.manifest[:1], *cells])
        return f"{text}\n\n{table.getvalue()}".strip()


def info(
    path: ImageSource,
    *,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
    out: FilePath | None = None,
) -> ImageInfo:
    """Show an image's size, spacing, orientation and frames, or draft the manifest of a study folder.

    Parameters
    ----------
    path : path, or any image that `read` takes
        An image file; a folder of DICOM files, whose series are then listed; or a folder of cases.
    series, phase, spacing, third_axis : optional
        As for `read`.
    out : path, optional
        A new CSV file for the manifest of a folder of cases, to check and then give to `sonofuse batch`.

    Returns
    -------
    ImageInfo
        It prints as a table, and has `size`, `spacing`, `origin`, `direction`, `frames`, `notes`, `series`,
        `manifest` and `as_dict()`.

    Raises
    ------
    InputError
        If the path cannot be read, or `out` exists or would list no echo.

    Examples
    --------
    >>> sf.info(np.zeros((30, 20, 10)), spacing=2).size
    (10, 20, 30)
    """
    folder = Path(path).expanduser() if isinstance(path, str | os.PathLike) else None
    if out is not None and check_file(out).exists():
        raise InputError(out, "exists, and may hold your edits", "Remove it, or choose another name.")
    rows = []
    if folder and folder.is_dir() and series is None:
        with parsing(folder, "a folder of images"):
            rows = draft_manifest(folder.absolute())
    if out is not None and not rows:
        raise InputError(
            None,
            "No echo was found in {}",
            "Name a folder of cases in which each echo is DICOM, or has echo, us, tte or tee in its name.",
            name_of(path),
        )
    home = Path(out or "manifest.csv").expanduser().absolute().parent.resolve()
    for row in rows:
        row |= {key: _relative(Path(row[key]), home) for key in ("echo", "scan") if row[key]}
    if out is not None:
        write_table(out, rows)
    try:
        described = (
            _info(path, series, phase, spacing, third_axis)
            if len({row["echo"] for row in rows}) < 2
            else ImageInfo()
        )
    except InputError:
        if not rows:
            raise
        described = ImageInfo()
    return replace(described, manifest=tuple(rows))


def _relative(path: Path, home: Path) -> str:
    """Links among the files keep their names, which say what format they are."""
    return Path(os.path.relpath(path.parent.resolve() / path.name, home)).as_posix()


def _info(
    path: ImageSource, series: Choice, phase: Choice, spacing: Spacing, third_axis: ThirdAxis
) -> ImageInfo:
    if isinstance(path, Image):
        return _describe(read_image(path, phase=phase, spacing=spacing, third_axis=third_axis))
    try:
        proxy = open_image(path, series)
    except SeveralSeriesError as error:
        return ImageInfo(
            notes=("The folder holds several images. Choose one with --series.",),
            series=tuple(map(str, error.entries)),
        )
    described = _describe(load(proxy, path, phase, spacing, third_axis))
    return replace(
        described,
        percentages=proxy.percentages if phase is None else (),
        series=tuple(map(str, proxy.series)),
    )


def _describe(image: Image) -> ImageInfo:
    grid = image.grid
    return ImageInfo(
        grid.size[: grid.ndim],
        grid.spacing and grid.spacing[: grid.ndim],
        tuple((grid.origin + 0).tolist()),
        tuple((grid.direction + 0).ravel().tolist()),
        image.frames,
        times=image.times,
        labels=tuple(f"{label}: {segment.name!r}" for label, segment in image.segments.items()),
        dtype=image.volume.dtype.name,
        modality=image.modality,
        notes=image.notes,
    )
