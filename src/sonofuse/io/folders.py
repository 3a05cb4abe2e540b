"""Images that are spread over the files of a folder: numbered pictures, or a mask for each structure."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.labels import Segment
from sonofuse.io.proxy import ImageProxy
from sonofuse.io.reading import has_suffix

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
"""Formats that cannot say where an image lies."""
_VOLUMES = (".nii.gz", ".nii", ".nrrd", ".mha")

type Opener = Callable[[Path], ImageProxy]


def image_files(folder: Path) -> list[Path]:
    """Its volumes or, if it has none, its pictures."""
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    return [path for path in files if has_suffix(path, *_VOLUMES)] or [
        p for p in files if has_suffix(p, *PICTURES)
    ]


def open_files(folder: Path, paths: list[Path], open_file: Opener) -> ImageProxy:
    return (_open_pictures if has_suffix(paths[0], *PICTURES) else _open_masks)(folder, paths, open_file)


def _open_pictures(folder: Path, paths: list[Path], open_file: Opener) -> ImageProxy:
    numbers = {path: tuple(map(int, re.findall(r"\d+", path.stem))) for path in paths}
    families = {re.sub(r"\d+", "#", path.name.lower()) for path in paths}
    counting = [column for column in zip(*numbers.values(), strict=False) if len(set(column)) > 1]
    if len(paths) > 1 and (len(families) > 1 or len(counting) != 1 or len(set(counting[0])) < len(paths)):
        remedy = (
            "Name one picture, or stack a clip's in a folder of their own, named alike but for one number."
        )
        raise InputError(folder, "holds pictures that are not one numbered series", remedy)
    paths = sorted(paths, key=numbers.__getitem__)
    first, has_gaps = open_file(paths[0]), len(paths) > 1 and np.ptp(np.diff(sorted(counting[0]))) > 0

    def plane(index: int) -> ImageProxy:
        proxy = open_file(paths[index])
        if proxy.grid.size != (*first.grid.size[:2], 1):
            raise InputError(
                paths[index], "is not one picture of the size of the others", "Move it elsewhere."
            )
        return proxy

    return replace(
        first,
        read=lambda index: plane(index).read(0),
        read_indices=lambda index: ((own := plane(index)).read_indices or own.read)(0),
        frames=len(paths),
        is_silent=True,
        notes=first.notes + ("The pictures' numbers have gaps, so some may be missing.",) * bool(has_gaps),
    )


def _open_masks(folder: Path, paths: list[Path], open_file: Opener) -> ImageProxy:
    """Labels count the files in order of their names. Where masks overlap, the smaller is kept."""
    grid = open_file(paths[0]).grid
    labels, sizes = np.zeros(grid.shape, np.min_scalar_type(len(paths))), np.full(len(paths) + 1, np.inf)
    overlaps = False
    for label, path in enumerate(paths, 1):
        proxy = open_file(path)
        inside = np.flatnonzero(mask := proxy.read(0))
        if (
            proxy.frames > 1
            or not proxy.grid.matches(grid)
            or (mask.flat[inside] != mask.flat[inside[:1]]).any()
        ):
            remedy = "Name one image file, or a folder of DICOM files, of numbered pictures or of masks."
            raise InputError(folder, "holds image files that are not masks on one grid", remedy)
        sizes[label], overlaps = len(inside), overlaps or bool(labels.flat[inside].any())
        labels.flat[inside[sizes[labels.flat[inside]] > len(inside)]] = label
    names = (
        re.sub(r"(\.seg)?\.(nii(\.gz)?|nrrd|mha)$", "", path.name, flags=re.IGNORECASE) for path in paths
    )
    notes = ("Some masks overlap. There the smaller one is kept.",) * bool(overlaps)
    return ImageProxy(grid, lambda _: labels, notes=notes, segments=dict(enumerate(map(Segment, names), 1)))
