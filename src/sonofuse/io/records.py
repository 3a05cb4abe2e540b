"""`result.json`: what was done and with which data, but no paths or header text."""

import hashlib
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.lazy import Lazy
from sonofuse.core.version import __version__
from sonofuse.io.formats import names_an_image, open_image
from sonofuse.io.images import load
from sonofuse.io.ledger import RECORD, checksum, checksums
from sonofuse.io.proxy import check_grid
from sonofuse.io.reading import FilePath, existing_file, parsing, read_text

_FORMAT = 2


def write_record(folder: Path, kind: str, content: Mapping[str, Any]) -> None:
    """Written last, with the checksums of the other files. NaN becomes null, and a path is a `TypeError`."""
    head = {"kind": kind, "format_version": _FORMAT, "sonofuse_version": __version__}
    record = {**head, **content, "files": checksums(folder)}
    (folder / RECORD).write_text(json.dumps(_plain(record), indent=2) + "\n", encoding="utf-8")


@dataclass(frozen=True, eq=False)
class SavedResult:
    folder: Path
    record: dict[str, Any]

    @property
    def has_checksums(self) -> bool:
        return "files" in self.record

    def holds(self, name: str) -> bool:
        return name in self.record["files"] if self.has_checksums else (self.folder / name).is_file()

    def file(self, name: str) -> Path:
        """One of the result's files, as it was written. Format 1 has no checksums to tell."""
        path = existing_file(self.folder / name)
        with parsing(path, "a part of a result"):
            if self.has_checksums and checksum(path) != self.record["files"].get(name):
                cause = "is damaged or has been changed: its checksum is not the one in result.json"
                raise InputError(path, cause, "Copy the result again, or make it again.")
        return path

    def image(self, name: str) -> Image:
        return load(replace(open_image(path := self.file(name)), is_silent=False), path)


def open_result(folder: FilePath, kind: str) -> SavedResult:
    path = Path(folder).expanduser().absolute() / RECORD
    if not path.is_file():
        raise InputError(folder, f"is not a result: it has no {RECORD}", "Name the folder given as --out.")
    with parsing(path, "a sonofuse result"):
        record = json.loads(read_text(path))
        if record["format_version"] not in range(1, _FORMAT + 1):
            cause = f"has format version {{}}, but this sonofuse reads up to version {_FORMAT}"
            raise InputError(
                path, cause, "Upgrade sonofuse, or make the result again.", record["format_version"]
            )
        if record["kind"] != kind:
            raise InputError(folder, "holds a {} result", f"Name a {kind} result.", record["kind"])
    return SavedResult(path.parent, record)


def grid_to_record(grid: Grid) -> dict[str, Any]:
    return _plain({name: getattr(grid, name) for name in ("size", "spacing", "origin", "direction")})


def grid_from_record(record: Mapping[str, Any]) -> Grid:
    with parsing(f"A grid in {RECORD}", "a grid"):
        size, origin = np.reshape(record["size"], 3), np.reshape(record["origin"], 3)
        spacing = None if record["spacing"] is None else tuple(np.reshape(record["spacing"], 3))
        grid = Grid(tuple(size), spacing, origin, np.reshape(record["direction"], (3, 3)))
        return check_grid(f"A grid in {RECORD}", grid)


def fingerprint(image: Image) -> str:
    """A SHA-256 of the geometry and the voxels (of a sequence, its first frame), whatever file held them."""
    geometry = (np.round(image.grid.affine, 3) + 0.0).tolist()  # headers round differently; -0.0 is 0.0
    digest = hashlib.sha256(repr((image.grid.size, geometry, image.volume.dtype.name, image.frames)).encode())
    digest.update(image.volume.data)
    return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class Fingerprinted:
    """An image that a result was made from, where the result knows no path to it."""

    role: str
    grid: Grid
    digest: Lazy[str | None]

    def is_in(self, path: Path) -> bool:
        """In any frame and under any spacing, since the image may have been read with --phase or --spacing."""
        with suppress(InputError):
            if names_an_image(path) and (proxy := open_image(path)).grid.size[:2] == self.grid.size[:2]:
                image = load(proxy, path, third_axis="space")
                frames = map(image.frame, range(image.frames * (image.grid.size == self.grid.size)))
                return any(
                    fingerprint(replace(frame, grid=self.grid)) == self.digest.value for frame in frames
                )
        return False


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
