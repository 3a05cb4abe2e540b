"""Writing beside the destination and moving into place, so that an output appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

lazy from filelock import FileLock

from sonofuse.core.errors import InputError
from sonofuse.io.ledger import LEDGER, RECORD

_PARTIAL = ".sonofuse-partial-"


@contextmanager
def scratch_folders(near: Path) -> Iterator[tuple[Path, Path]]:
    """Folders for new and for replaced files, on the output's own disk so that moving them is atomic."""
    home = nearest_existing(near)
    for folder in home, home.parent:  # a run that was killed before its folder existed staged beside it
        clear_leftovers(folder)
    scratch = home / f"{_PARTIAL}{os.urandom(6).hex()}"
    with _owning(scratch):
        try:
            (scratch / "new").mkdir(parents=True)
            yield scratch / "new", scratch / "old"
        except InputError as error:  # name files by where the user expects them
            if error.source is None or str(scratch) not in error.source:
                raise
            source = error.source.replace(str(scratch / "new"), str(near))
            raise InputError(source, error.cause, error.remedy, error.detail) from error


def is_staged(path: Path) -> bool:
    return any(part.startswith(_PARTIAL) for part in path.parts)


def clear_leftovers(folder: Path) -> None:
    """Remove what killed runs were staging in a folder. A run that is alive holds its lock, and is left alone."""
    with suppress(OSError):
        for scratch in list(folder.glob(f"{_PARTIAL}*/")):
            with suppress(OSError), _owning(scratch):
                pass


@contextmanager
def _owning(scratch: Path) -> Iterator[None]:
    """Hold a scratch folder's lock, and remove the folder at the end. `TimeoutError` if another holds it."""
    lock = scratch.with_name(f"{scratch.name}.lock")
    with FileLock(lock, timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            with suppress(OSError):  # Windows removes it on release instead
                lock.unlink()


def swap(folder: Path, leaving: list[str], arriving: list[str], new: Path, old: Path) -> None:
    """Move files out of a folder and others in, and undo it all if one move fails or is interrupted.

    A result's record leaves first and arrives last, so that even a killed process leaves no mixed result.
    """
    leaving = sorted(leaving, key=lambda name: (Path(name).name != RECORD, name == LEDGER))
    arriving = sorted(arriving, key=lambda name: (Path(name).name == RECORD, name != LEDGER))
    moves = [(folder / name, old / name) for name in leaving if (folder / name).is_file()]
    moves += [(new / name, folder / name) for name in arriving]
    begun = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                target.replace(source)
        raise
    for parent in sorted({parent for name in leaving for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # a folder that still holds files stays
            (folder / parent).rmdir()


def nearest_existing(path: Path) -> Path:
    return next(parent for parent in (path.absolute(), *path.absolute().parents) if parent.exists())
