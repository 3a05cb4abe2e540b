"""What an output may replace. Every file that sonofuse writes passes through here.

In a result folder, that is only what sonofuse wrote there, unchanged since, for the same kind of result.
An output named as a file may replace that file. Nothing replaces an input or a header's data file.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sonofuse.core.errors import InputError
from sonofuse.core.provenance import provenance_of
from sonofuse.io.ledger import LEDGER, read_ledger, write_ledger
from sonofuse.io.reading import FilePath, has_suffix
from sonofuse.io.sources import HEADERS, files_of
from sonofuse.io.staging import is_staged, nearest_existing, scratch_folders, swap

_COMPANIONS = {".mhd": ".zraw", ".nhdr": ".raw.gz", ".hdr": ".img", ".img": ".hdr", ".img.gz": ".hdr.gz"}
"""The second file that these formats write."""


class Layout(NamedTuple):
    """What a result folder will hold."""

    kind: str
    patterns: tuple[str, ...]
    """Its files' paths within the folder, with wildcards where their number is not known beforehand."""


def check_file(out: FilePath, *inputs: object) -> Path:
    """Refuse, before any long work, a file that cannot be written or must not be replaced."""
    path = _writable(out, folder=False)
    names = [path.name[: -len(own)] + other for own, other in _COMPANIONS.items() if has_suffix(path, own)]
    with _writing(path):
        _check_files(path, [path.name, *names], inputs)
    return path


def check_folder(out: FilePath, layout: Layout, *inputs: object) -> Path:
    """Refuse, before any long work, a folder that cannot be written or holds what must not be replaced."""
    path = _writable(out, folder=True)
    with _writing(path):
        found = (
            file.relative_to(path).as_posix() for pattern in layout.patterns for file in path.glob(pattern)
        )
        _replaceable(path, layout.kind, found, inputs)
    return path


@contextmanager
def staged_file(out: FilePath, *inputs: object) -> Iterator[Path]:
    """A path to write to, with the same name as `out`. It moves there, with any data file, on success."""
    if is_staged(Path(out)):  # as a part of a larger output
        Path(out).parent.mkdir(exist_ok=True)
        yield Path(out)
        return
    path = check_file(out, *inputs)
    with _writing(path), scratch_folders(path.parent) as (new, old):
        yield new / path.name
        names = sorted(file.name for file in new.iterdir())
        if names == [path.name]:
            path.parent.mkdir(parents=True, exist_ok=True)
            (new / path.name).replace(path)
        else:
            _check_files(path, names, inputs)
            swap(path.parent, names, names, new, old)


@contextmanager
def staged_folder(out: FilePath, layout: Layout, *inputs: object) -> Iterator[Path]:
    """An empty folder to write to. On success its files replace those of the earlier result in `out`."""
    path = check_folder(out, layout, *inputs)
    with _writing(path), scratch_folders(path) as (new, old):
        yield new
        names = write_ledger(new, layout.kind)
        if path.exists():
            swap(path, [*_replaceable(path, layout.kind, names, inputs), LEDGER], [LEDGER, *names], new, old)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            new.rename(path)


def discard_result(folder: Path, kind: str, *inputs: object) -> None:
    """Delete the result in a folder, under the rule for replacing it, and the folder if that empties it."""
    with _writing(folder):
        earlier = _replaceable(folder, kind, (), inputs)
        with scratch_folders(folder) as (new, old):
            swap(folder, [*earlier, LEDGER], [], new, old)
    with suppress(OSError):
        folder.rmdir()


def _replaceable(folder: Path, kind: str, arriving: Iterable[str], inputs: tuple[object, ...]) -> list[str]:
    """The files of the earlier result, all of which must be free to go."""
    ledger = read_ledger(folder)
    strangers = [name for name in arriving if name not in ledger.files and os.path.lexists(folder / name)]
    _spare_inputs([folder / name for name in (*ledger.files, *strangers)], inputs)
    if ledger.files and ledger.kind != kind:
        raise InputError(
            folder, "holds a {} result", "Choose another output folder, or delete this one.", ledger.kind
        )
    for name, unchanged in ledger.files.items():
        if not unchanged:
            raise InputError(
                folder / name,
                "has been changed since sonofuse wrote it, and would be lost",
                "Move or delete it, or choose another output folder.",
            )
    if strangers:
        raise InputError(
            folder / strangers[0],
            "is not from an earlier result, and would be replaced",
            "Move it, or choose another output folder.",
        )
    return list(ledger.files)


def _check_files(named: Path, arriving: list[str], inputs: tuple[object, ...]) -> None:
    """The user named one file. What comes with it may replace only that file's own data."""
    targets = [named.with_name(name) for name in arriving if os.path.lexists(named.with_name(name))]
    _spare_inputs(targets, inputs)
    for target in targets:
        if target != named and not (named.exists() and target in files_of(named)):
            raise InputError(target, "would be replaced by the output's second file", "Choose another name.")


def _spare_inputs(targets: list[Path], inputs: tuple[object, ...]) -> None:
    present = {_identity(target): target for target in targets if target.is_file()}
    if not present:
        return
    provenance = provenance_of(*inputs)
    for held in (file for path in provenance.paths if os.path.exists(path) for file in files_of(path)):  # noqa: PTH110
        if target := present.get(_identity(held)):
            raise InputError(target, "is an input, and the output would replace it", "Choose another output.")
    for header in (file for folder in {target.parent for target in targets} for file in folder.iterdir()):
        if has_suffix(header, *HEADERS) and header.is_file() and _identity(header) not in present:
            for target in filter(None, (present.get(_identity(data)) for data in files_of(header))):
                raise InputError(target, "is the data file of {}", "Choose another output.", header.name)
    for original in provenance.originals:
        for target in filter(original.is_in, present.values()):
            raise InputError(
                target,
                f"is the {original.role} that was registered, and would be replaced",
                "Choose another output.",
            )


def _writable(out: FilePath, *, folder: bool) -> Path:
    path = Path(out).expanduser()
    with _writing(path):
        if path.exists() and path.is_dir() != folder:
            cause = (
                "is a file, but the output is a folder" if folder else "is a folder, but the output is a file"
            )
            raise InputError(path, cause, "Choose another name.")
        home = nearest_existing(path if path.is_dir() else path.parent)
        if not home.is_dir() or not os.access(home, os.W_OK | os.X_OK):
            raise InputError(path, "cannot be written: {} is not a writable folder", "Choose another.", home)
    return path


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Free some space, or choose another place."
        raise InputError(path, "cannot be written", remedy, error.strerror or error) from error


def _identity(path: Path) -> tuple[int, int]:
    """The same for every spelling of a path and every link to it."""
    status = path.stat()
    return status.st_dev, status.st_ino
