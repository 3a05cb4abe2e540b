"""Outputs that appear whole or not at all, and never replace an input."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sonofuse.core.errors import InputError
from sonofuse.io.reading import FilePath

_LIST = ".sonofuse"  # the files of the result in a folder, so that the next one replaces those and no others


def check_output(out: FilePath, inputs: Iterable[object] = (), *, folder: bool | None = None) -> Path:
    """Refuse, before any long work, an output that cannot be written or would replace an input.

    Inputs that are not paths are ignored. `folder` says whether the output is to be a folder or a file.
    """
    path = Path(out).expanduser()
    with _writing(path):
        if folder is not None and path.exists() and path.is_dir() != folder:
            found, wanted = ("file", "folder") if folder else ("folder", "file")
            raise InputError(f"{path} is a {found}, but the output is a {wanted}. Choose another name.")
        home = _nearest(path if path.is_dir() else path.parent)
        if not home.is_dir() or not os.access(home, os.W_OK | os.X_OK):
            raise InputError(f"{path} cannot be written: {home} is not a writable folder. Choose another.")
        earlier = [path / name for name in _listed(path)]
        _spare_inputs([path, *earlier] if earlier or not path.is_dir() else [], inputs)
    return path


@contextmanager
def staged_file(out: FilePath, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """A path to write to, with the same name as `out`. It moves there, with any data file, on success."""
    inputs = list(inputs)
    path = check_output(out, inputs, folder=False)
    with _writing(path), _scratch(path.parent) as (new, old):
        yield new / path.name
        names = _files(new)
        _spare_inputs([path.parent / name for name in names], inputs)
        if names == [path.name]:
            path.parent.mkdir(parents=True, exist_ok=True)
            (new / path.name).replace(path)
        else:
            _swap(path.parent, names, names, new, old)


@contextmanager
def staged_folder(out: FilePath, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """An empty folder to write to. On success its files replace those of any earlier result in `out`."""
    inputs = list(inputs)
    path = check_output(out, inputs, folder=True)
    with _writing(path), _scratch(path) as (new, old):
        yield new
        names, earlier = [name for name in _files(new) if name != _LIST], _listed(path)
        _spare_inputs([path / name for name in names], inputs)
        for name in sorted(set(names) - set(earlier)):
            if os.path.lexists(path / name):
                raise InputError(
                    f"{path / name} is not from an earlier result, and would be replaced. "
                    "Move it, or choose another output folder."
                )
        (new / _LIST).write_text(json.dumps(names))
        if path.exists():
            _swap(path, [*earlier, _LIST], [_LIST, *names], new, old)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            new.rename(path)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}. Free some space, or choose another place."
        ) from error


@contextmanager
def _scratch(near: Path) -> Iterator[tuple[Path, Path]]:
    """Folders for new and for replaced files, on the output's own disk so that moving them is atomic."""
    scratch = _nearest(near) / f".sonofuse-partial-{os.urandom(6).hex()}"
    try:
        (scratch / "new").mkdir(parents=True)
        yield scratch / "new", scratch / "old"
    except InputError as error:  # name files by where the user expects them
        error.args = (str(error).replace(str(scratch / "new"), str(near)),)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _swap(folder: Path, leaving: list[str], arriving: list[str], new: Path, old: Path) -> None:
    """Move files out of a folder and others in, and undo it all if one move fails or is interrupted.

    A result's record leaves first and arrives last, so that even a killed process leaves no mixed result.
    """
    leaving = sorted(leaving, key=lambda name: (Path(name).name != "result.json", name == _LIST))
    arriving = sorted(arriving, key=lambda name: Path(name).name == "result.json")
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


def _spare_inputs(targets: list[Path], inputs: Iterable[object]) -> None:
    present = {_identity(target): target for target in targets if target.exists()}
    for source in inputs:
        if present and isinstance(source, str | os.PathLike) and (path := Path(source).expanduser()).exists():
            for held in [path, *(filter(Path.is_file, path.iterdir()) if path.is_dir() else ())]:
                if _identity(held) in present:
                    raise InputError(
                        f"{present[_identity(held)]} is an input, and the output would replace it. "
                        "Choose another output."
                    )


def _identity(path: Path) -> tuple[int, int]:
    """The same for every spelling of a path and every link to it."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _listed(folder: Path) -> list[str]:
    """The files of the earlier result in a folder. A list that was tampered with cannot reach outside it."""
    try:
        names = json.loads((folder / _LIST).read_text())
        return [name for name in names if folder.resolve() in (folder / name).resolve().parents]
    except (OSError, ValueError, TypeError):
        return []


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _nearest(path: Path) -> Path:
    return next(parent for parent in (path.absolute(), *path.absolute().parents) if parent.exists())
