"""Tables as spreadsheets save them: manifests and lists of points."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from sonofuse.core.errors import InputError
from sonofuse.io.outputs import staged_file
from sonofuse.io.reading import FilePath, parsing, read_text

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50  # the header is looked for this far down
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*(?!\1)([.,]\d+)?")
_UNICODE_FORMS: tuple[Literal["NFC", "NFD", "NFKC"], ...] = ("NFC", "NFD", "NFKC")
_UNITS = {"", "mm"}
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Row:
    """One row's cells by column, where a column's name is in lower case with underscores."""

    table: Path
    line: int
    cells: Mapping[str, str]
    decimal_marks: frozenset[str] = frozenset()
    """Those that the table's numbers use."""

    def error(self, cause: str, remedy: str, detail: object = None) -> InputError:
        return InputError(None, cause, remedy, detail, (self.table, self.line))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Name this row in any message about the files that it lists."""
        try:
            yield
        except InputError as error:
            if error.row:
                raise
            raise InputError(
                error.source, error.cause, error.remedy, error.detail, (self.table, self.line)
            ) from error

    def get(self, column: str) -> str | None:
        """The text of a cell, or None where it is blank or the table has no such column."""
        return self.cells.get(column) or None

    def text(self, column: str) -> str:
        if not (text := self.get(column)):
            raise self.error(f"{column} is blank", "Fill it in, or remove the row.")
        return text

    def number(self, column: str) -> float:
        text = unicodedata.normalize("NFKC", self.text(column)).replace("−", "-").replace("’", "'")
        if grouped := _GROUPED.fullmatch(text):
            if not _NUMBER.fullmatch(text):
                text = text.replace(grouped[1], "")
            elif self.decimal_marks - {grouped[1]}:
                raise self.error(
                    f"{column} is {{}}, which is ambiguous in a table with both decimal points and decimal commas",
                    "Use one of them, and no thousands separator.",
                    text,
                )
        if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
            raise self.error(
                f"{column} is {{}}, which is not a number", "Write it like 12.5.", repr(text[:40])
            )
        return value

    def path(self, column: str) -> Path:
        """The file or folder that a cell names, relative to the table. It must exist."""
        text = self.text(column)
        # Windows writes backslashes, and macOS stores accents apart from their letters.
        slashed = text.replace("\\", "/")
        with self.blamed(), parsing(text, "a path"):
            for spelling in text, *(unicodedata.normalize(form, slashed) for form in _UNICODE_FORMS):
                if (path := self.table.parent / Path(spelling).expanduser()).exists():
                    return path
        raise self.error(
            f"the {column} {{}} does not exist",
            "Give its path relative to the table.",
            self.table.parent / slashed,
        )

    def optional_path(self, column: str) -> Path | None:
        return self.path(column) if self.get(column) else None


def read_table(path: FilePath, required: Sequence[str] = (), *, any_of: Sequence[str] = ()) -> list[Row]:
    """The rows under the first header that has every `required` column, and one of `any_of` if given."""
    table, text = Path(path).expanduser(), read_text(path)
    with parsing(table, "a CSV table"):
        delimiter, header_line, columns = _find_header(table, text, required, any_of)
        lines = [(line, cells) for line, cells in _lines(text, delimiter) if line > header_line]
    for column in columns:
        if column and columns.count(column) > 1:
            raise Row(table, header_line, {}).error("two columns are named {}", "Rename one.", column)
    numbers = [cell for _, cells in lines for cell in cells if _NUMBER.fullmatch(cell)]
    marks = frozenset(mark for mark in ".," if any(mark in number for number in numbers))
    rows: list[Row] = []
    for line, cells in lines:
        is_units = not rows and {cell.strip("-()[]").lower() for cell in cells} <= _UNITS
        if is_units or [column_name(cell) for cell in cells] == columns:
            continue  # the header of a table pasted below, or a row of units
        rows.append(Row(table, line, dict(zip(columns, cells, strict=False)), marks))
        if any(cells[len(columns) :]):
            raise rows[-1].error(
                f"the row has more cells than the header's {len(columns):d}",
                f"Put quotes around any cell that holds {delimiter!r}.",
            )
    if not rows:
        raise InputError(table, "has a header but no rows", "Add at least one.")
    return rows


def write_table(path: FilePath, rows: Iterable[Mapping[str, object]], *inputs: object) -> None:
    """A CSV with every column that any row has. Text that would run as a formula gets an apostrophe."""
    rows = list(rows)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    with staged_file(path, *inputs) as staged, staged.open("w", encoding="utf-8", newline="") as file:
        cells: list[Sequence[object]] = [columns, *([row.get(column) for column in columns] for row in rows)]
        csv.writer(file).writerows([_as_text(cell) for cell in row] for row in cells)


def _as_text(cell: object) -> object:
    """The cell, such that no spreadsheet takes it for a formula."""
    text = str(cell) if isinstance(cell, str | Path) else ""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA) and not _NUMBER.fullmatch(text) else cell


def _find_header(
    table: Path, text: str, required: Sequence[str], any_of: Sequence[str]
) -> tuple[str, int, list[str]]:
    candidates = [
        (delimiter, line, [column_name(cell) for cell in cells])
        for delimiter in _DELIMITERS
        for line, cells in islice(_lines(text, delimiter), _TITLE_ROWS)
    ]

    def missing(columns: list[str]) -> list[str]:
        choice = [" or ".join(any_of)] if any_of and not set(any_of) & set(columns) else []
        return [column for column in required if column not in columns] + choice

    if not candidates:
        raise InputError(table, "is empty", "Add a header and at least one row.")
    best = min(candidates, key=lambda found: (len(missing(found[2])), found[1], -len(found[2])))
    if absent := missing(best[2]):
        raise InputError(
            table,
            f"has no column named {', '.join(absent)}",
            f"Its header must name {', '.join(missing([]))}.",
            f"line {best[1]} has {', '.join(best[2])[:200]}",
        )
    return best


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, with the line on which each starts."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield (
                line,
                [cell[1:] if cell[:1] == "'" and cell[1:].startswith(_FORMULA) else cell for cell in cells],
            )
        line = reader.line_num + 1


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"[(\[]mm[)\]]", "", cell.casefold())).strip("_")
