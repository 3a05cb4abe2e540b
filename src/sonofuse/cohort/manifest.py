"""A manifest's rows as cases that any process can run."""

import hashlib
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sonofuse.core.errors import InputError
from sonofuse.core.options import Kind, options_of
from sonofuse.core.provenance import Provenance
from sonofuse.io.reading import FilePath
from sonofuse.io.tables import Row, read_table
from sonofuse.registration.register import register
from sonofuse.registration.result import Fusion
from sonofuse.tissue.characterize import characterize
from sonofuse.tissue.result import Tissue

_TRUTHS = dict.fromkeys(("yes", "y", "true", "1", "x"), True) | dict.fromkeys(
    ("no", "n", "false", "0"), False
)
_PLAIN_NAME = re.compile(r"\w([\w .()+-]{0,58}[\w)])?")
_TAKEN_NAME = re.compile(
    r"summary\.csv|regions\.csv|index\.html|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE
)


_TISSUE, _FUSION = (
    {
        name: option
        for function in functions
        for name, option in options_of(function).items()
        if name not in ("image", "folder", "case")
    }
    for functions in ((characterize, Tissue.save), (register, Fusion.save))
)
COLUMNS = _TISSUE | _FUSION | {"echo_series": _TISSUE["series"], "points": _FUSION["echo_points"]}
"""Every option of both jobs, and the known points by which a fusion is measured."""
CHOICES = ("series", "phase")
"""Within the scan; in a row without one, within the echo."""
TISSUE = _TISSUE.keys() - {*CHOICES, "spacing"}
FUSION = _FUSION.keys() - {"echo"}


@dataclass(frozen=True)
class Case:
    name: str
    folder: Path
    options: dict[str, Any] = field(default_factory=dict)
    """The cells that are not blank. Paths are absolute."""
    problems: dict[str, InputError] = field(default_factory=dict)
    """The cells that cannot be used, which are not among the options."""
    spared: Provenance = field(default_factory=Provenance)
    """The inputs of any case that lie in the output folder."""

    @property
    def paths(self) -> dict[str, Path]:
        return {column: value for column, value in self.options.items() if isinstance(value, Path)}


def _cell(row: Row, column: str) -> Any:
    option = COLUMNS[column]
    if (word := row.text(column).lower()) in option.words:
        return word
    return _READERS[option.kind](row, column)


def _whole(row: Row, column: str) -> int:
    if not (number := row.number(column)).is_integer():
        raise row.error(f"{column} is {number:g}", "Give a whole number.")
    return int(number)


def _choice(row: Row, column: str) -> str:
    """A number or a word. A column with blanks is often saved as 2.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", row.text(column))


def _truth(row: Row, column: str) -> bool:
    if (word := _choice(row, column).lower()) not in _TRUTHS:
        raise row.error(f"{column} is neither yes nor no", "Write one of those.")
    return _TRUTHS[word]


def _spacing(row: Row, column: str) -> str:
    """A lone comma between digits is a decimal comma."""
    parts = re.split(r"[\s;x×]+", row.text(column))
    return " ".join(part.replace(",", ".") if re.fullmatch(r"\d+,\d+", part) else part for part in parts)


_READERS: dict[Kind, Callable[[Row, str], Any]] = {
    Kind.PATH: lambda row, column: row.path(column).absolute(),
    Kind.LENGTHS: _spacing,
    Kind.TEXT: _choice,
    Kind.NUMBER: Row.number,
    Kind.WHOLE: _whole,
    Kind.SWITCH: _truth,
}


def read_manifest(manifest: FilePath, out: Path) -> tuple[list[Case], dict[str, list[str]]]:
    """The cases, and the cells of the columns that mean nothing here. A bad cell spoils its own case alone."""
    rows, cases, lines = read_table(manifest, ("case", "echo")), [], dict[str, int]()
    for row in rows:
        name = unicodedata.normalize("NFC", row.text("case"))
        folder = folder_name(name)
        for key in {name.casefold(), folder.casefold()}:  # many disks ignore letter case
            if key in lines:
                raise row.error(
                    f"the case {{}} is a duplicate of line {lines[key]:d}",
                    "Give each its own name.",
                    repr(name),
                )
            lines[key] = row.line
        cases.append(case := Case(name, out / folder))
        for column in (column for column in COLUMNS if column == "echo" or row.get(column)):
            try:
                case.options[column] = _cell(row, column)
            except InputError as error:
                case.problems[column] = error
    columns = dict.fromkeys(column for row in rows for column in row.cells)
    others = (column for column in columns if column not in (*COLUMNS, "case", ""))
    return cases, {column: [row.get(column) or "" for row in rows] for column in others}


def folder_name(case: str) -> str:
    """The name itself if it is safe on any disk; or else its letters and digits, and a digest of the rest."""
    if _PLAIN_NAME.fullmatch(case) and not _TAKEN_NAME.fullmatch(case):
        return case
    letters = re.sub(r"\W+", "_", case).strip("_")[:40]
    return f"{letters or 'case'}-{hashlib.sha256(case.encode()).hexdigest()[:8]}"
