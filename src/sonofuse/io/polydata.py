"""Legacy VTK POLYDATA, in which 3D Slicer saves surfaces and which meshio does not read."""

import re
from itertools import groupby, pairwise
from pathlib import Path
from urllib.parse import quote, unquote

import meshio
import numpy as np

from sonofuse.io.reading import cut_short

_TYPES = {
    "char": "i1",
    "signed_char": "i1",
    "unsigned_char": "u1",
    "short": "i2",
    "unsigned_short": "u2",
    "int": "i4",
    "vtktypeint32": "i4",
    "vtkidtype": "i4",
    "unsigned_int": "u4",
    "vtktypeint64": "i8",
    "long": "i8",
    "vtktypeuint64": "u8",
    "unsigned_long": "u8",
    "float": "f4",
    "double": "f8",
}
_SECTIONS = {
    "vertex": "VERTICES",
    "line": "LINES",
    "triangle": "POLYGONS",
    "quad": "POLYGONS",
    "polygon": "POLYGONS",
}
_KINDS = {1: "vertex", 2: "line", 3: "triangle", 4: "quad"}
_WIDTHS = {"VECTORS": 3, "NORMALS": 3, "TENSORS": 9, "GLOBAL_IDS": 1, "PEDIGREE_IDS": 1}


class _Stream:
    """Lines of words, and the arrays between them in text or big-endian binary."""

    def __init__(self, path: Path) -> None:
        self.path, self.content, self.at = path, path.read_bytes(), 0
        self.binary = [self.line(), self.line(), self.words()][2][0].upper() == "BINARY"

    def line(self) -> str:
        start, self.at = self.at, self.content.find(b"\n", self.at) + 1 or len(self.content)
        return self.content[start : self.at].decode("latin-1").strip()

    def words(self) -> list[str]:
        """The next line that says something, or nothing at the end."""
        while self.at < len(self.content):
            if (line := self.line()) == "METADATA":
                while self.line():
                    pass
            elif line:
                return line.split()
        return []

    def array(self, rows: int | str, width: int | str, kind: str) -> np.ndarray:
        count, dtype = int(rows) * int(width), np.dtype(_TYPES[kind.lower()])
        if not 0 <= count * (dtype.itemsize if self.binary else 1) <= len(self.content) - self.at:
            raise cut_short(self.path)
        if self.binary:
            values = np.frombuffer(self.content, dtype.newbyteorder(">"), count, self.at).astype(dtype)
            self.at += values.nbytes
        else:
            *numbers, rest = (self.content[self.at :] + b" #").split(None, count)
            if len(numbers) < count:
                raise cut_short(self.path)
            values, self.at = np.array(numbers, float).astype(dtype), len(self.content) + 2 - len(rest)
        return values if int(width) == 1 else values.reshape(-1, int(width))


def read_polydata(path: Path) -> meshio.Mesh:
    stream, points = _Stream(path), np.empty((0, 3))
    cells: list[list[int]] = []
    owners: list[int] = []  # for each of our cells, the file's cell that it came from
    data: dict[str, dict[str, np.ndarray]] = {"DATASET": {}, "POINT_DATA": {}, "CELL_DATA": {}}
    arrays, rows, total = data["DATASET"], 0, 0
    while words := stream.words():
        key = words[0].upper()
        if key == "POINTS":
            points = stream.array(words[1], 3, words[2])
        elif key in ("VERTICES", "LINES", "POLYGONS", "TRIANGLE_STRIPS"):
            for cell in _cells(stream, int(words[1]), int(words[2])):
                pieces = _split(key, cell)
                cells += pieces
                owners += [total] * len(pieces)
                total += 1
        elif key in data:
            arrays, rows = data[key], 0 if key == "DATASET" else int(words[1])
        else:
            arrays |= _attributes(stream, words, rows)
    runs = [list(run) for _, run in groupby(range(len(cells)), lambda i: len(cells[i]))]
    blocks = [(_KINDS.get(len(cells[run[0]]), "polygon"), np.array([cells[i] for i in run])) for run in runs]
    cell_data = {
        name: [values[[owners[i] for i in run]] for run in runs] for name, values in data["CELL_DATA"].items()
    }
    return meshio.Mesh(points, blocks, data["POINT_DATA"], cell_data)


def is_surface(mesh: meshio.Mesh) -> bool:
    return all(block.type in _SECTIONS for block in mesh.cells)


def write_polydata(path: Path, mesh: meshio.Mesh) -> None:
    with path.open("wb") as file:

        def write(line: str, values: np.ndarray | None = None) -> None:
            data = b"" if values is None else values.astype(values.dtype.newbyteorder(">")).tobytes() + b"\n"
            file.write(f"{line}\n".encode() + data)

        write("# vtk DataFile Version 4.2\nsonofuse output. SPACE=LPS\nBINARY\nDATASET POLYDATA")
        write(f"POINTS {len(mesh.points)} double", np.asarray(mesh.points, float))
        order = []
        for section in dict.fromkeys(_SECTIONS.values()):
            if members := [i for i, block in enumerate(mesh.cells) if _SECTIONS[block.type] == section]:
                rows = [
                    np.insert(mesh.cells[i].data, 0, mesh.cells[i].data.shape[1], axis=1) for i in members
                ]
                flat = np.concatenate([block.ravel() for block in rows]).astype(np.int32)
                write(f"{section} {sum(map(len, rows))} {len(flat)}", flat)
                order += members
        cell_data = {
            name: np.concatenate([parts[i] for i in order]) for name, parts in mesh.cell_data.items()
        }
        for section, arrays in ("POINT_DATA", mesh.point_data), ("CELL_DATA", cell_data):
            if arrays:
                write(f"{section} {len(next(iter(arrays.values())))}\nFIELD FieldData {len(arrays)}")
            for name, values in arrays.items():
                kind = next(kind for kind, code in _TYPES.items() if values.dtype.str[1:] == code)
                write(f"{quote(name)} {values.size // len(values)} {len(values)} {kind}", values)


def _cells(stream: _Stream, count: int, size: int) -> list[list[int]]:
    if re.match(rb"\s*OFFSETS", stream.content[stream.at : stream.at + 16]):  # from version 5.1 on
        offsets = stream.array(count, 1, stream.words()[1]).tolist()
        indices = stream.array(size, 1, stream.words()[1]).tolist()
        return [indices[start:stop] for start, stop in pairwise(offsets)]
    flat, cells, at = stream.array(size, 1, "int").tolist(), [], 0
    while at < size:
        cells.append(flat[at + 1 : (at := at + 1 + max(flat[at], 0))])
    if (len(cells), at) != (count, size):
        raise ValueError("its cells do not add up")
    return cells


def _split(section: str, cell: list[int]) -> list[list[int]]:
    """A cell as the simple cells that other formats have."""
    if section == "TRIANGLE_STRIPS":
        return [[cell[i + i % 2], cell[i + 1 - i % 2], cell[i + 2]] for i in range(len(cell) - 2)]
    if section == "LINES":
        return [list(pair) for pair in pairwise(cell)]
    return [[index] for index in cell] if section == "VERTICES" else [cell]


def _attributes(stream: _Stream, words: list[str], rows: int) -> dict[str, np.ndarray]:
    key, name = words[0].upper(), unquote(words[1])
    if key == "FIELD":
        arrays = {}
        for _ in range(int(words[2])):
            name, width, count, kind = stream.words()
            if kind == "string":  # such as Slicer's SPACE
                for _ in range(min(int(count), len(stream.content))):
                    stream.line()
            else:
                arrays[unquote(name)] = stream.array(count, width, kind)
        return arrays
    if key == "SCALARS":
        stream.words()  # names a lookup table
        return {name: stream.array(rows, (*words, "1")[3], words[2])}
    colour = "unsigned_char" if stream.binary else "float"
    if key == "LOOKUP_TABLE":
        stream.array(words[2], 4, colour)
        return {}
    if key in ("COLOR_SCALARS", "TEXTURE_COORDINATES"):
        return {name: stream.array(rows, words[2], (*words, colour)[3])}
    return {name: stream.array(rows, _WIDTHS[key], words[2])}
