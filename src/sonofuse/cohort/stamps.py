"""Knowing whether a job is already done.

A stamp lies among the job's results and arrives with them, so there is no separate ledger to fall out of
step when a run is killed. It goes by the inputs' contents: copying or moving a study redoes nothing.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from sonofuse.core.version import __version__
from sonofuse.io.dicom import is_dicom
from sonofuse.io.reading import has_suffix, parsing

_STAMP = "stamp.json"
_FORMAT = 1
_BUNDLED = Path(__file__).parents[1] / "edges" / "models"


def job_key(case: str, options: Mapping[str, Any]) -> str:
    """A digest of all that a job's result depends on."""
    contents = {name: content_digest(Path(v)) if is_path(v) else v for name, v in options.items()}
    models = [_file_digest(path) for path in sorted(_BUNDLED.iterdir())] if "scan" in options else []
    return _digest([_FORMAT, __version__, case, contents, models])


def is_path(option: object) -> bool:
    return isinstance(option, str) and Path(option).is_absolute()


def content_digest(path: Path) -> str:
    with parsing(path, "a readable file"):
        return _digest([_file_digest(file) for file in files_of(path)])


def files_of(path: Path) -> list[Path]:
    """The files that reading this path opens."""
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        files = (path if path.is_dir() else path.parent).rglob("*")
        return sorted(file for file in files if file.is_file() and is_dicom(file))
    others = []
    if has_suffix(path, ".mhd", ".nhdr"):  # a header names its data, as one file or a list
        tail = re.split(r"(?im)^(?:element)?data ?file *[:=]", path.read_text(errors="replace"))[1:]
        others = [path.parent / line.strip() for line in "".join(tail).splitlines()]
    elif has_suffix(path, ".hdr", ".img"):
        others = [path.with_suffix(suffix) for suffix in (".hdr", ".img", ".img.gz")]
    return [path, *filter(Path.is_file, others)]


def write_stamp(folder: Path, key: str, summary: Mapping[str, Any]) -> None:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and not path.name.startswith("."))
    sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
    stamp = {"format_version": _FORMAT, "key": key, "files": sizes, "summary": summary}
    (folder / _STAMP).write_text(json.dumps(stamp, indent=2), encoding="utf-8")


def read_stamp(folder: Path, key: str) -> dict[str, Any] | None:
    """The summary of the job, if the folder holds its whole result."""
    try:
        stamp = json.loads((folder / _STAMP).read_bytes())
        whole = all((folder / name).stat().st_size == size for name, size in stamp["files"].items())
        return stamp["summary"] if whole and stamp["key"] == key else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    status = path.stat()
    return _version_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(16)  # both jobs read the echo, and every case the models
def _version_digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
