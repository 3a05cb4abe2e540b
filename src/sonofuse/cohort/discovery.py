"""Drafting a manifest from a folder of cases, by the names of its files and by its DICOM headers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sonofuse.core.errors import InputError
from sonofuse.core.modality import ALIASES, MODALITIES
from sonofuse.io.dicom.files import is_dicom
from sonofuse.io.formats import open_image
from sonofuse.io.ledger import RECORD
from sonofuse.io.listing import SeveralSeriesError
from sonofuse.io.reading import has_suffix

_VOLUMES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
_LABEL_WORDS = ("label", "labels", "seg", "segmentation", "gt", "mask", "masks", "regions")
_ROLES = dict.fromkeys(_LABEL_WORDS, "labels") | ALIASES | {"scan": "", "scans": ""}
_PRECEDENCE = ("labels", *MODALITIES, "")  # among the roles that one name gives
_FILLERS = ("dicom", "dcm", "data", "images", "sa", "sax")


class _Found(NamedTuple):
    path: Path
    role: str
    """us, ct, mr or labels; or blank for a scan of unknown kind."""
    series: str = ""
    slices: int = 0
    frames: int = 1


def draft_manifest(study: Path) -> list[dict[str, str]]:
    """A row for each echo, with absolute paths. Cases are numbered, because folders are often named for patients."""
    images = {
        found: found.path.relative_to(study) for found in _search(study, study) if found.role != "labels"
    }
    echoes = {found: _case_of(path) for found, path in images.items() if found.role == "us"}
    scans: dict[tuple[str, ...], list[_Found]] = defaultdict(list)
    for found in (found for found in images if found not in echoes):
        scans[_case_of(images[found])].append(found)
    spare = [(case, scan) for case in sorted(scans.keys() - echoes.values()) for scan in scans[case]]

    def partners(echo: _Found, case: tuple[str, ...]) -> list[_Found]:
        """The scans of its very case; or else, of those that no echo claims, the ones beside or around it."""
        return scans.get(case) or [
            scan
            for other, scan in spare
            if case[: len(other)] == other[: len(case)]
            or (
                echo.path.parent == scan.path.parent and _is_described(echo.path) and _is_described(scan.path)
            )
        ]

    rows = [_row(echo, partners(echo, case)) for echo, case in echoes.items()]
    rows.sort(key=lambda row: row["echo"])
    columns = ["echo", "scan", "modality", *(column for row in rows for column in row if row[column])]
    return [
        {"case": f"case{number:03d}"} | {column: row.get(column, "") for column in columns}
        for number, row in enumerate(rows, 1)
    ]


def _row(echo: _Found, scans: list[_Found]) -> dict[str, str]:
    row, notes = {"echo": str(echo.path), "echo_series": echo.series}, []
    if scans:
        scan = max(scans, key=lambda found: found.slices)
        row |= {"scan": str(scan.path), "modality": scan.role, "series": scan.series}
        if len(scans) > 1:
            notes.append(f"There are {len(scans)} scans, and this has the most slices: check the choice.")
    return row | {"note": " ".join(notes)}


def _search(folder: Path, study: Path, listed: bool = False) -> Iterator[_Found]:
    """Volumes whose names say what they are, and the series in folders of DICOM files not yet `listed`."""
    entries = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    if (folder / RECORD).exists():  # a result, whose maps are no echoes
        return
    for path in filter(Path.is_file, entries):
        if has_suffix(path, *_VOLUMES) and (role := _role(path.relative_to(study))) is not None:
            yield _volume(path, role)
    dicoms = [path for path in entries if path.is_file() and is_dicom(path)]
    folders = [path for path in entries if path.is_dir() and not (path.is_symlink() and folder != study)]
    named = [path for path in dicoms if _role(Path(path.name)) == "us"]
    if not listed:
        yield from (_Found(path, "us") for path in named)
    # A cine stack often has a folder for each slice, so a case's DICOM files are read together.
    if not listed and (len(dicoms) > len(named) or _case_of(folder.relative_to(study))):
        series = list(_series(folder, named))
        listed = bool(dicoms) or not (series and _holds_cases(folders, study))
        yield from series if listed else ()
    for path in folders:
        yield from _search(path, study, listed)


def _holds_cases(folders: list[Path], study: Path) -> bool:
    """Whether these are cases, and not the series of one: several hold an echo, and one holds a scan too."""
    kinds = [{found.role == "us" for found in _search(folder, study)} for folder in folders]
    return sum(True in kind for kind in kinds) > 1 and {True, False} in kinds


def _volume(path: Path, role: str) -> _Found:
    try:
        proxy = open_image(path)
    except InputError:  # the batch will say what is wrong with it
        return _Found(path, role)
    return _Found(path, role, "", proxy.grid.size[2], proxy.frames)


def _series(folder: Path, known_echoes: list[Path]) -> Iterator[_Found]:
    try:
        entries = open_image(folder).series
    except SeveralSeriesError as error:
        entries = error.entries
    except InputError:
        return
    images = [entry for entry in entries if entry.modality and entry.size]
    has_3d_echo = any(entry.modality == "us" and entry.size[2] > 1 for entry in images)
    for entry in images:
        wanted = entry.size[2] > 1
        if entry.modality == "us":
            wanted = not known_echoes and (wanted or not has_3d_echo)
        if wanted:
            yield _Found(
                folder, str(entry.modality), entry.key * (len(entries) > 1), entry.size[2], entry.frames
            )


def _words(name: str) -> list[str]:
    bare = re.sub(r"(\.seq)?\.(nii|nii\.gz|nrrd|nhdr|mha|mhd|dcm)$", "", name.casefold())
    return re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<![a-z\d])[234]d", "", bare))


def _role(path: Path) -> str | None:
    """By the last part of the path that names one."""
    for part in reversed(path.parts):
        roles = {_ROLES[word] for word in _words(part) if word in _ROLES}
        if roles:
            return next(role for role in _PRECEDENCE if role in roles)
    return None


def _case_of(path: Path) -> tuple[str, ...]:
    """What each part of the path says beyond the kind of image that it holds."""
    rests = (
        [word for word in _words(part) if word not in _ROLES and word not in _FILLERS] for part in path.parts
    )
    return tuple(" ".join(rest) for rest in rests if rest)


def _is_described(path: Path) -> bool:
    """Named like echo_apical or ct_contrast, and not like p1_echo or echo_1."""
    words = _words(path.name)
    return bool(words) and words[0] in _ROLES and not any(map(str.isdecimal, words))
