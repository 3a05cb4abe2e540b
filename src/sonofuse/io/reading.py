"""What every reader shares: limits on size, and plain messages for files that cannot be read."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from os import PathLike
from pathlib import Path

from sonofuse.core.errors import InputError, numerals

type FilePath = str | PathLike[str]

MAX_VOXELS = 2**30  # in one frame: four 512×512×1000 CTs
MAX_FRAMES = 10_000
MAX_HEADER_BYTES = 2**24
MAX_TEXT_BYTES = 2**26  # tables, points, transforms and records


def check_size(name: object, size: Sequence[int], frames: int = 1) -> None:
    """Refuse, before any voxel is read, an image that is empty or too large."""
    if min(*size, frames) < 1:
        raise InputError(name, "holds no voxels", "Export the image again.")
    if prod(map(int, size)) > MAX_VOXELS:
        raise InputError(
            name,
            f"is {numerals(size, '×')} voxels, over the limit of {MAX_VOXELS:,} in a frame",
            "Crop it or lower its resolution.",
        )
    if frames > MAX_FRAMES:
        raise InputError(name, f"has {frames:,} frames, over the limit of {MAX_FRAMES:,}", "Export fewer.")


def cut_short(name: object) -> InputError:
    return InputError(
        name, "is cut short (truncated): it holds less than its header states", "Copy or export it again."
    )


@contextmanager
def parsing(name: object, kind: str) -> Iterator[None]:
    """Turn whatever a damaged file makes a parser raise into one message."""
    try:
        yield
    except InputError, MemoryError, ImportError:
        raise
    except EOFError as error:
        raise cut_short(name) from error
    except PermissionError as error:
        raise InputError(name, "cannot be read: permission denied", "Check its permissions.") from error
    except Exception as error:  # libraries raise every kind of error on damaged files
        said = (str(error).strip().splitlines() or [type(error).__name__])[-1][:200].rstrip(".")
        detail = f"{said} is missing or unknown" if isinstance(error, KeyError) else said
        raise InputError(name, f"is damaged or is not {kind}", "Export it again.", detail) from error


@contextmanager
def extra(package: str, name: object, need: str) -> Iterator[None]:
    """Around the import of a library that is installed only on request."""
    try:
        yield
    except ImportError as error:
        install = f"pip install 'sonofuse[{package}]'"
        raise InputError(
            name, f"{need}, which needs an extra library: run {{}}", "Then try again.", install
        ) from error


def fails_elsewhere(script: str, path: Path) -> bool:
    """Try a library that damage can crash in a process of its own. The script finds the file in `path`."""
    command = [sys.executable, "-P", "-c", f"import sys; path = sys.argv[1]; {script}", str(path)]
    return subprocess.run(command, capture_output=True).returncode != 0


def existing_file(source: FilePath, limit: int | None = None) -> Path:
    """The path of a file that is there, is not empty, and has at most `limit` bytes."""
    path = Path(source).expanduser()
    with parsing(path, "a file"):
        if not path.exists():
            raise InputError(path, "does not exist", "Check the path.")
        if not path.is_file():
            raise InputError(
                path, "is not a file", "Name a file inside it." if path.is_dir() else "Name a file."
            )
        size = path.stat().st_size
    if size == 0:
        raise InputError(path, "is empty", "Copy or export it again.")
    if limit is not None and size > limit:
        raise InputError(path, f"has {size:,} bytes, over the limit of {limit:,}", "Split or simplify it.")
    return path


def read_text(source: FilePath) -> str:
    path = existing_file(source, MAX_TEXT_BYTES)
    with parsing(path, "text"):
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(
                path, "is not UTF-8 text", 'Save it as UTF-8 (in a spreadsheet: "CSV UTF-8").'
            ) from None


def has_suffix(path: FilePath, *suffixes: str) -> bool:
    return Path(path).name.lower().endswith(suffixes)
