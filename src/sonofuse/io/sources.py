"""The files behind a path: a header's data files, and the DICOM files in a folder."""

import os
import re
from pathlib import Path

from sonofuse.io.dicom.files import dicom_files
from sonofuse.io.folders import image_files
from sonofuse.io.ledger import read_ledger
from sonofuse.io.reading import MAX_HEADER_BYTES, has_suffix

HEADERS = (".mhd", ".nhdr", ".hdr", ".hdr.gz", ".mha", ".nrrd")
"""These can keep their voxels in other files."""
_ANALYZE = (".hdr", ".img", ".hdr.gz", ".img.gz")
_ATTACHED_HEADER_BYTES = 2**14


def files_of(path: Path) -> list[Path]:
    """The files that reading this path opens."""
    if path.is_dir():  # of DICOM files, pictures or masks; or a result
        listed = [path / name for name in read_ledger(path).files]
        return dicom_files(path) + listed or image_files(path)
    if path.name.upper() == "DICOMDIR":
        return dicom_files(path.parent)
    others = []
    if has_suffix(path, *_ANALYZE):
        stem = path.with_suffix("") if has_suffix(path, ".gz") else path
        others = [stem.with_suffix(suffix) for suffix in _ANALYZE]
    elif has_suffix(path, *HEADERS) and os.access(path, os.R_OK):
        others = _named_data(path)
    return list(dict.fromkeys(filter(os.path.isfile, [path, *others])))


def _named_data(header: Path) -> list[Path]:
    """MetaImage and NRRD name one file, a numbered pattern, or a list on the following lines."""
    with header.open("rb") as file:
        text = os.fsdecode(
            file.read(MAX_HEADER_BYTES if has_suffix(header, ".mhd", ".nhdr") else _ATTACHED_HEADER_BYTES)
        )
    if not (found := re.search(r"(?im)^\s*(?:element)?data ?file *[:=](.*)", text)):
        return []
    name = found[1].strip()
    if re.match(r"LIST\b", name):
        return [header.parent / line.strip() for line in text[found.end() :].splitlines()]
    if numbered := re.match(r"(.*)%\d*d(\S*)", name):
        pattern = header.parent / f"{numbered[1]}*{numbered[2]}"
        return sorted(pattern.parent.glob(pattern.name))
    return [header.parent / name]
