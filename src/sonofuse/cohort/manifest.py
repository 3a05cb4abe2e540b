"""A manifest's rows as cases that any process can run."""

import hashlib
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sonofuse.core.errors import InputError
from sonofuse.io.reading import FilePath
from sonofuse.io.tables import Row, read_table

_TRUTHS = dict.fromkeys(("yes", "y", "true", "1", "x"), True) | dict.fromkeys(
    ("no", "n", "false", "0"), False
)
_PLAIN_NAME = re.compile(r"\w([\w .()+-]{0,58}[\w)])?")
_TAKEN_NAME = re.compile(
    r"summary\.csv|regions\.csv|index\.html|(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE
)


@dataclass(frozen=True)
class Case:
    """Only text, numbers and truth values, so that it can travel as JSON."""

    name: str
    folder: str
    options: dict[str, Any] = field(default_factory=dict)
    """The cells that are not blank. Paths are absolute."""
    problem: str = ""
    """Why the row cannot be run."""


def _path(row: Row, column: str) -> str:
    return str(row.path(column).absolute())


def _path_or(*words: str) -> Callable[[Row, str], str]:
    return lambda row, column: word if (word := row.text(column).lower()) in words else _path(row, column)


def _word(row: Row, column: str) -> str:
    word = row.text(column).lower()
    return {"mri": "mr"}.get(word, word)


def _whole(row: Row, column: str) -> int:
    if not (number := row.number(column)).is_integer():
        raise row.error(f"{column} is {number:g}. Give a whole number.")
    return int(number)


def _choice(row: Row, column: str) -> str:
    """A number or a word. A column with blanks is often saved as 2.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", row.text(column))


def _truth(row: Row, column: str) -> bool:
    if (word := _choice(row, column).lower()) not in _TRUTHS:
        raise row.error(f"{column} is neither yes nor no. Write one of those.")
    return _TRUTHS[word]


def _spacing(row: Row, column: str) -> str:
    """A lone comma between digits is a decimal comma."""
    parts = re.split(r"[\s;x×]+", row.text(column))
    return " ".join(part.replace(",", ".") if re.fullmatch(r"\d+,\d+", part) else part for part in parts)


Columns = dict[str, Callable[[Row, str], Any]]
SHARED: Columns = {"echo": _path, "echo_series": _choice, "spacing": _spacing, "report": _truth}
CHOICES: Columns = {"series": _choice, "phase": _choice}
"""Within the scan; in a row without one, within the echo."""
TISSUE: Columns = {
    "family": _word,
    "classes": lambda row, column: _choice(row, column).lower(),
    "map_class": _whole,
    "mask": _path,
    "paper": _truth,
    "threshold": Row.number,
    "subsample": _whole,
    "max_iterations": _whole,
    "tolerance": Row.number,
    "mixture": _path,
    "posteriors": _truth,
}
FUSION: Columns = {
    "scan": _path,
    "modality": _word,
    "method": _word,
    "rigid": _truth,
    "echo_model": _path_or("us", "ct", "mr"),
    "scan_model": _path_or("us", "ct", "mr"),
    "start": _path_or("auto", "header"),
    "frame": _whole,
    "track": _truth,
    "regions": _path,
    "dynamic_range": Row.number,
}
COLUMNS = SHARED | CHOICES | TISSUE | FUSION


def read_manifest(manifest: FilePath, out: Path) -> tuple[list[Case], list[str]]:
    """The cases, and the columns that mean nothing here. A bad cell spoils its own case alone."""
    rows, cases, lines = read_table(manifest, ("case", "echo")), [], dict[str, int]()
    for row in rows:
        name = unicodedata.normalize("NFC", row.text("case"))
        folder = folder_name(name)
        for key in {name.casefold(), folder.casefold()}:  # many disks ignore letter case
            if key in lines:
                raise row.error(
                    f"the case {name!r} is a duplicate of line {lines[key]}. Give each its own name."
                )
            lines[key] = row.line
        try:
            wanted = [column for column in COLUMNS if column == "echo" or row.get(column)]
            cases.append(
                Case(name, str(out / folder), {column: COLUMNS[column](row, column) for column in wanted})
            )
        except InputError as error:
            cases.append(Case(name, str(out / folder), problem=str(error)))
    columns = dict.fromkeys(column for row in rows for column in row.cells)
    return cases, [column for column in columns if column not in (*COLUMNS, "case", "note", "")]


def folder_name(case: str) -> str:
    """The name itself if it is safe on any disk; or else its letters and digits, and a digest of the rest."""
    if _PLAIN_NAME.fullmatch(case) and not _TAKEN_NAME.fullmatch(case):
        return case
    letters = re.sub(r"\W+", "_", case).strip("_")[:40]
    return f"{letters or 'case'}-{hashlib.sha256(case.encode()).hexdigest()[:8]}"
