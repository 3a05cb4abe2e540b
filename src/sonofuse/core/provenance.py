"""What a thing was made from, so that no output replaces it. It stays in memory: a path can name a patient."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class Original(Protocol):
    """An image that is known by its contents alone, as a saved result knows those it was registered from."""

    @property
    def role(self) -> str: ...

    def is_in(self, path: Path) -> bool: ...


@dataclass(frozen=True)
class Provenance:
    paths: frozenset[Path] = frozenset()
    """Files and folders as they were named, without the data files that their headers lead to."""
    originals: frozenset[Original] = frozenset()


def provenance_of(*things: object) -> Provenance:
    """Of paths, and of whatever was read or made from them. Anything else has none."""
    parts = [_provenance(thing) for thing in things]
    return Provenance(
        frozenset(path for part in parts for path in part.paths),
        frozenset(original for part in parts for original in part.originals),
    )


def _provenance(thing: object) -> Provenance:
    if isinstance(thing, Provenance):
        return thing
    if isinstance(thing, str | os.PathLike):
        return Provenance(frozenset([Path(thing).expanduser().absolute()]))
    if isinstance(thing, list | tuple):
        return provenance_of(*(part for part in thing if not isinstance(part, int | float | list | tuple)))
    if hasattr(thing, "file_map"):  # nibabel
        return provenance_of(*(holder.filename for holder in thing.file_map.values()))
    known = getattr(thing, "provenance", None) or getattr(thing, "filename", None)  # ours, or pydicom's
    return _provenance(known) if isinstance(known, Provenance | str | os.PathLike) else Provenance()
