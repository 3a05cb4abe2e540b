"""DICOM files and folders. pydicom is slow to import, so it loads only once a file is known to need it."""

import warnings
from pathlib import Path

from sonofuse.core.errors import InputError
from sonofuse.io.reading import has_suffix
from sonofuse.io.stored import Stored

GE_EXPORT = (
    "Export it as a Cartesian volume, or open it in 3D Slicer with the SlicerHeart extension and save it "
    "as NRRD."
)


class SeveralSeriesError(InputError):
    """A folder holds more than one image that could be meant."""

    def __init__(self, message: str, series: tuple[str, ...] = ()) -> None:
        super().__init__("\n  ".join([message, *series]))
        self.series = series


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


def open_file(path: Path) -> Stored:
    if path.name.upper() == "DICOMDIR":
        return open_folder(path.parent, None)
    return _open(path, [path], None)


def open_folder(folder: Path, series: int | str | None) -> Stored:
    files = (path for path in sorted(folder.rglob("*")) if not path.name.startswith(".") and path.is_file())
    return _open(folder, [path for path in files if is_dicom(path)], series)


def _open(source: Path, paths: list[Path], series: int | str | None) -> Stored:
    from sonofuse.io.dicom.series import open_series

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")  # on every slip in text that we never use
        return open_series(source, paths, series)
