"""Opening DICOM files, folders and datasets. pydicom is slow to import, so it loads only when needed."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sonofuse.io.archives import through_folder
from sonofuse.io.proxy import ImageProxy
from sonofuse.io.reading import has_suffix
lazy from sonofuse.io.dicom.series import open_series


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(132)
    if head.startswith(b"KRETZFILE"):
        return True
    if head[128:] == b"DICM" or has_suffix(path, ".dcm", ".ima", ".dicom"):
        return True
    # Old files have no preamble, and start with an element of group 2 or 8. A cut one may end inside it.
    bare = head[:2] in (b"\x02\0", b"\x08\0") and head[3:4] == b"\0"
    cut = len(head) < 132 and not any(head[:128]) and any(map(str.isdigit, path.name))
    return (bare or cut) and not path.suffix[1:].isalpha()


def open_file(path: Path, series: int | str | None) -> ImageProxy:
    if path.name.upper() == "DICOMDIR":
        return open_files(path.parent, dicom_files(path.parent), series)
    return open_files(path, [path], series)


def dicom_files(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.rglob("*")) if not path.name.startswith(".") and path.is_file())
    return [path for path in files if is_dicom(path)]


def open_datasets(datasets: Sequence[Any], series: int | str | None) -> ImageProxy:
    """pydicom's datasets. The reader takes pixels from files, so these pass through a private temporary folder."""

    def save_and_open(folder: Path) -> ImageProxy:
        for number, dataset in enumerate(datasets):
            stated = "TransferSyntaxUID" in getattr(dataset, "file_meta", ())
            dataset.save_as(folder / f"{number}.dcm", implicit_vr=None if stated else True)
        return replace(open_files(folder, dicom_files(folder), series), series=())

    return through_folder("the dataset", save_and_open)


def open_files(source: Path, paths: list[Path], series: int | str | None) -> ImageProxy:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")  # on every slip in text that we never use
        return open_series(source, paths, series)
