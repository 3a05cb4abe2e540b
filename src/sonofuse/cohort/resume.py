"""Knowing whether a job is already done, and whether its earlier result still describes the case.

A stamp lies among the job's results and arrives with them, so there is no separate list to fall out of
step when a run is killed. It goes by the inputs' contents: copying or moving a study redoes nothing.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sonofuse.core.version import __version__
from sonofuse.io.ledger import checksum, read_ledger
from sonofuse.io.reading import parsing
from sonofuse.io.sources import files_of
from sonofuse.models.catalogue import WEIGHTS

STAMP = "stamp.json"
_FORMAT = 2


def contents(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options with a digest of its files in place of each path."""
    return {
        name: content_digest(value) if isinstance(value, Path) else value for name, value in options.items()
    }


def content_digest(path: Path) -> str:
    with parsing(path, "a readable file"):
        return _digest([checksum(file) for file in files_of(path)])


def job_key(case: str, options: Mapping[str, Any]) -> str:
    """A digest of all that a job's result depends on."""
    models = [checksum(path) for path in sorted(WEIGHTS.iterdir())] if "scan" in options else []
    return _digest([_FORMAT, __version__, case, contents(options), models])


def write_stamp(folder: Path, key: str, images: Mapping[str, Any], summary: Mapping[str, Any]) -> None:
    """`images` are the options that say which images the job read. They may be a series' name, so they are hashed."""
    stamp = {"format_version": _FORMAT, "key": key, "images": _digests(images), "summary": summary}
    (folder / STAMP).write_text(json.dumps(stamp, indent=2), encoding="utf-8")


def finished(folder: Path, key: str) -> dict[str, Any] | None:
    """The summary of the job, if the folder holds its whole result as it was written."""
    stamp = _read_stamp(folder)
    if stamp.get("key") != key:
        return None
    ledger = read_ledger(folder)
    return stamp["summary"] if ledger.whole and all(ledger.files.values()) else None


def is_stale(folder: Path, images: Mapping[str, Any]) -> bool:
    """Whether the folder holds a batch's result of other images. Format 1 did not record them, so it counts."""
    stamp = _read_stamp(folder)
    return bool(stamp) and not _digests(images).items() <= stamp.get("images", {}).items()


def _read_stamp(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / STAMP).read_bytes()))
    return {}


def _digests(options: Mapping[str, Any]) -> dict[str, str]:
    return {name: _digest(value) for name, value in contents(options).items()}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
