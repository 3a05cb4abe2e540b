"""The hidden list of what sonofuse wrote in a folder, by which it knows its own files from the user's."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

LEDGER = ".sonofuse"
RECORD = "result.json"
_FORMAT = 2
_FORMAT_1_KINDS = {"index.html": "cohort", "manifest.csv": "simulation", "points.csv": "demo"}


@dataclass(frozen=True)
class Ledger:
    kind: str
    files: Mapping[str, bool]
    """For each listed file that is still there, whether it is unchanged."""
    whole: bool = False
    """Whether all are there."""


def write_ledger(folder: Path, kind: str) -> list[str]:
    """List every file in a folder, and give their names."""
    files = checksums(folder)
    (folder / LEDGER).write_text(json.dumps({"format_version": _FORMAT, "kind": kind, "files": files}))
    return list(files)


def read_ledger(folder: Path) -> Ledger:
    """A ledger that is missing or damaged claims nothing, and a forged one nothing outside its folder."""
    try:
        listed = json.loads((folder / LEDGER).read_bytes())
        if isinstance(listed, list):
            return _format_1(folder, listed)
        names, sums = _present(folder, list(listed["files"])), listed["files"]
        files = {name: (folder / name).is_file() and checksum(folder / name) == sums[name] for name in names}
        return Ledger(str(listed["kind"]), files, len(files) == len(sums))
    except OSError, ValueError, TypeError, KeyError:
        return Ledger("", {})


def checksums(folder: Path) -> dict[str, str]:
    """Of every file in and below a folder, by its path from there."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): checksum(path) for path in paths}


def checksum(path: Path) -> str:
    """The SHA-256 of a file."""
    status = path.stat()
    return _checksum(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(256)  # an output is checked before the work and again after it
def _checksum(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _format_1(folder: Path, listed: list[str]) -> Ledger:
    """Only names were listed. The list was written last, so a file that is newer has been changed."""
    names, written = _present(folder, listed), (folder / LEDGER).stat().st_mtime_ns
    kind = next((kind for name, kind in _FORMAT_1_KINDS.items() if name in listed), None)
    kind = kind or json.loads((folder / RECORD).read_bytes())["kind"].removesuffix(" comparison")
    files = {name: (folder / name).stat().st_mtime_ns <= written for name in names}
    return Ledger(kind, files, len(files) == len(listed))


def _present(folder: Path, names: list[str]) -> list[str]:
    home = folder.resolve()
    return [name for name in names if home in (folder / name).resolve().parents and (folder / name).exists()]
