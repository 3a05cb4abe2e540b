"""`result.json`: what was done and with which data, but no paths or header text."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.version import __version__
from sonofuse.io.reading import FilePath, parsing, read_text
from sonofuse.io.stored import check_grid

RECORD = "result.json"
_FORMAT = 1


def write_record(folder: FilePath, kind: str, content: Mapping[str, Any]) -> None:
    """NumPy values become plain ones, and NaN becomes null. A path is a `TypeError`."""
    record = {"kind": kind, "format_version": _FORMAT, "sonofuse_version": __version__, **content}
    (Path(folder) / RECORD).write_text(json.dumps(_plain(record), indent=2) + "\n", encoding="utf-8")


def read_record(folder: FilePath, kind: str) -> dict[str, Any]:
    path = Path(folder).expanduser() / RECORD
    if not path.is_file():
        raise InputError(f"{folder} is not a result: it has no {RECORD}. Name the folder given as --out.")
    with parsing(path, "a sonofuse result"):
        record = json.loads(read_text(path))
        if record["format_version"] != _FORMAT:
            raise InputError(
                f"{path} has format version {record['format_version']}, but this sonofuse reads version "
                f"{_FORMAT}. Upgrade sonofuse, or make the result again."
            )
        if record["kind"] != kind:
            raise InputError(f"{folder} holds a {record['kind']} result. Name a {kind} result.")
    return record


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


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
