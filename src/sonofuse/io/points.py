"""Points in 3D Slicer's formats, MNI tag files and tables."""

import csv
import json
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import RAS_SIGNS
from sonofuse.core.points import PointSet
from sonofuse.core.provenance import provenance_of
from sonofuse.io.outputs import staged_file
from sonofuse.io.reading import FilePath, has_suffix, parsing, read_text
from sonofuse.io.tables import Row, read_table, write_table

type Points = FilePath | PointSet | np.ndarray
type PointPairs = FilePath | np.ndarray | Sequence[PointSet | np.ndarray | Sequence[Sequence[float]]]

_SIGNS = {"LPS": np.ones(3), "RAS": RAS_SIGNS}
_AXES = {"xyz": "LPS", "lps": "LPS", "ras": "RAS"}
_SHAPES = ("Curve", "ClosedCurve", "Line", "Angle")  # which their points alone define
_UNPLACED = re.compile(r"0([.,]0*)?|false|no", re.IGNORECASE)  # in the column "defined"
_DEFINED = "2"  # a position's status in an .fcsv
_SUMMARIES = {"total", "totals", "sum", "mean", "average"}
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_SCHEMA = "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"


def holds_points(path: FilePath) -> bool:
    return has_suffix(path, ".json", ".fcsv", ".tag", ".csv", ".tsv", ".txt")


def read_points(path: Points, side: str | None = None) -> PointSet:
    """Points in LPS. From a file of pairs, those on one `side`: `echo` or `scan`."""
    if not isinstance(path, str | os.PathLike):
        return _in_memory(path)
    sets = _read(path)
    if len(sets) == 1:
        return sets[0]
    if side is None:
        raise InputError(path, "holds pairs of points, where one set is needed", "Save one set on its own.")
    return sets[("echo", "scan").index(side)]


def read_point_pairs(path: PointPairs) -> tuple[PointSet, PointSet]:
    """The same points in the echo and in the scan. In a tag file the scan comes first.

    In memory they are two sets, the echo's first, or an array of six columns as in a table.
    """
    if not isinstance(path, str | os.PathLike):
        halves = np.hsplit(path, 2) if isinstance(path, np.ndarray) and path.shape[1:] == (6,) else path
        sides = [_in_memory(half) for half in halves] if np.iterable(halves) and len(halves) == 2 else []
        if not sides or len(sides[0]) != len(sides[1]):
            remedy = "Give two arrays of shape (n, 3), the echo's first, or one of shape (n, 6)."
            raise InputError(None, "The points are not pairs", remedy)
        return sides[0], sides[1]
    sets = _read(path)
    if len(sets) != 2:
        raise InputError(
            path,
            "holds single points, not pairs",
            "Give a table with columns echo_x, echo_y, echo_z, "
            "scan_x, scan_y and scan_z, or a .tag file of two volumes.",
        )
    return sets[0], sets[1]


def write_points(points: PointSet, path: FilePath) -> None:
    if not has_suffix(path, ".json", ".fcsv", ".tag", ".csv"):
        raise InputError(path, "is not a name for points", "End it with .mrk.json, .fcsv, .tag or .csv.")
    named = list(zip(points.names or [""] * len(points), points.positions.tolist(), strict=True))
    if has_suffix(path, ".csv"):
        rows = [
            ({"label": name} if points.names else {}) | dict(zip("xyz", at, strict=True))
            for name, at in named
        ]
        write_table(path, rows, points)
        return
    with staged_file(path, points) as staged, staged.open("w", encoding="utf-8", newline="") as file:
        if has_suffix(path, ".json"):
            controls = [{"label": name, "position": at, "positionStatus": "defined"} for name, at in named]
            ends, space = np.cumsum([count for _, count in points.markups]), {"coordinateSystem": "LPS"}
            markups = [
                {"type": kind, **space, "coordinateUnits": "mm", "controlPoints": controls[end - count : end]}
                for (kind, count), end in zip(points.markups, ends, strict=True)
            ]
            json.dump({"@schema": _SCHEMA, "markups": markups}, file, indent=2)
        elif has_suffix(path, ".fcsv"):
            file.write("# Markups fiducial file version = 4.11\n# CoordinateSystem = LPS\n")
            file.write(f"# columns = {_FCSV_COLUMNS}\n")
            csv.writer(file, lineterminator="\n").writerows(
                [i, *at, 0, 0, 0, 1, 1, 1, 0, " ".join(name.splitlines()), "", ""]
                for i, (name, at) in enumerate(named, 1)
            )
        else:
            file.write("MNI Tag Point File\nVolumes = 1;\n\nPoints =")
            for name, at in named:
                x, y, z = (RAS_SIGNS * at).tolist()
                label = " ".join(name.replace('"', "'").split())
                file.write(f'\n {x} {y} {z} "{label}"')
            file.write(";\n")


def write_point_pairs(echo: np.ndarray, scan: np.ndarray, path: FilePath) -> None:
    columns = [f"{side}_{axis}" for side in ("echo", "scan") for axis in "xyz"]
    write_table(path, (dict(zip(columns, row, strict=True)) for row in np.hstack([echo, scan]).tolist()))


def _in_memory(points: object) -> PointSet:
    with parsing("the array", "a set of points"):
        rows = np.array(points, float)
    if rows.ndim != 2 or rows.shape[1] != 3 or not rows.size or not np.isfinite(rows).all():
        raise InputError(
            None, "The points are not rows of (x, y, z)", "Give finite numbers, of shape (n, 3)."
        )
    return points if isinstance(points, PointSet) else PointSet(rows)


def _read(source: FilePath) -> list[PointSet]:
    """One set, or the echo's and the scan's."""
    path = Path(source).expanduser()
    with parsing(path, "a file of points"):
        readers = {".json": _read_markups, ".fcsv": _read_fcsv, ".tag": _read_tag}
        sets = readers.get(path.suffix.lower(), _read_table)(path)
    if not len(sets[0]):
        raise InputError(path, "holds no placed points", "Place at least one, and save it again.")
    if not all(np.all(np.abs(points.positions) < 1e9) for points in sets):
        raise InputError(path, "has a coordinate that is missing or impossibly large", "Correct that point.")
    return sets


def _points(positions: object, names: list[str], system: str, path: Path) -> PointSet:
    if system.strip().upper() not in _SIGNS:
        raise InputError(path, "is in the coordinate system {}", "Save it in LPS or RAS.", repr(system[:20]))
    lps = np.array(positions, float).reshape(len(names), 3) * _SIGNS[system.strip().upper()]
    return PointSet(lps, tuple(names) if any(names) else (), provenance_of(path))


def _read_table(path: Path) -> list[PointSet]:
    rows = read_table(path, any_of=[prefix + axes[0] for prefix in ("", "echo_") for axes in _AXES])
    if not (rows := [row for row in rows if not _UNPLACED.fullmatch(row.get("defined") or "1")]):
        return [PointSet([])]
    names = [row.get("label") or row.get("name") or "" for row in rows]
    if summary := _SUMMARIES & {cell.casefold().rstrip(":") for cell in rows[-1].cells.values()}:
        raise rows[-1].error(
            "the row is named {}, like a summary", "Remove it, or rename the point.", summary.pop()
        )

    def side(prefix: str) -> PointSet | None:
        for axes, system in _AXES.items():
            if all(prefix + axis in rows[0].cells for axis in axes):
                return _points([[row.number(prefix + a) for a in axes] for row in rows], names, system, path)
        return None

    for prefixes in ("echo_", "scan_"), ("",):
        if len(sets := [points for points in map(side, prefixes) if points is not None]) == len(prefixes):
            return sets
    raise InputError(
        path,
        "lacks a column of coordinates",
        "Points need x, y, z (LPS) or r, a, s (RAS); pairs need echo_x, echo_y, echo_z, scan_x, scan_y, scan_z.",
    )


def _read_markups(path: Path) -> list[PointSet]:
    positions: list[np.ndarray] = []
    names, runs = [], []
    for markup in json.loads(read_text(path))["markups"]:
        placed = [point for point in markup.get("controlPoints", []) if _is_placed(point)]
        labels = [str(point.get("label") or "") for point in placed]
        unit = markup.get("coordinateUnits", "mm")
        unit = unit if isinstance(unit, str) else unit[0]  # or a coded entry: value, scheme, meaning
        if unit not in ("mm", "um"):
            raise InputError(path, "has coordinates in {}", "Save them in mm.", repr(unit[:20]))
        points = _points([p["position"] for p in placed], labels, markup.get("coordinateSystem", "LPS"), path)
        positions.extend(points.positions / (1000 if unit == "um" else 1))
        names += labels
        runs += [(markup["type"] if markup.get("type") in _SHAPES else "Fiducial", len(placed))] * bool(
            placed
        )
    return [replace(_points(positions, names, "LPS", path), markups=tuple(runs))]


def _is_placed(point: dict) -> bool:
    status = point.get("positionStatus", "defined").strip().lower()
    if status not in ("defined", "undefined", "preview", "missing"):
        raise ValueError(f"a point's positionStatus is {status!r}")
    return status == "defined"


def _read_fcsv(path: Path) -> list[PointSet]:
    lines = read_text(path).splitlines()
    comments = (re.match(r"\s*#\s*(\w+)\s*=(.*)", line) for line in lines)
    settings = {found[1].lower(): found[2].strip(" \t,") for found in comments if found}
    columns = [column.strip() for column in settings.get("columns", _FCSV_COLUMNS).lower().split(",")]
    rows = []
    for number, line in enumerate(lines, 1):
        if line.strip(" \t,") and not line.lstrip().startswith("#"):
            cells = [cell.strip() for cell in next(csv.reader([line]))]
            if cells[len(columns) :][:1] in ([], [""], [_DEFINED]):
                rows.append(Row(path, number, dict(zip(columns, cells, strict=False))))
    system = settings.get("coordinatesystem", "RAS")
    positions = [[row.number(axis) for axis in "xyz"] for row in rows]
    names = [row.get("label") or "" for row in rows]
    return [_points(positions, names, {"0": "RAS", "1": "LPS"}.get(system, system), path)]


def _read_tag(path: Path) -> list[PointSet]:
    text = re.sub(r'("[^"\n]*")|[%#].*', lambda found: found[1] or "", read_text(path))
    volumes = re.search(r"Volumes\s*=\s*([12])\s*;", text, re.IGNORECASE)
    start = re.search(r"Points\s*=", text, re.IGNORECASE)
    if not volumes or not start:
        raise ValueError("it lacks 'Volumes = 1;' or 'Volumes = 2;', or 'Points ='")
    count, positions, names = 3 * int(volumes[1]), [], []
    for number, line in enumerate(text[start.end() :].split("\n"), text.count("\n", 0, start.end()) + 1):
        label = re.search(r'"(.*)"', line)
        fields, end, _ = re.sub(r'".*"', " ", line).partition(";")
        if cells := fields.split():
            if len(cells) - count not in (0, 1, 3, 4):  # a weight and two ids may follow, then a label
                raise Row(path, number, {}).error(f"a row needs {count:d} coordinates", "Correct it.")
            row = Row(path, number, {f"coordinate {i + 1}": cell for i, cell in enumerate(cells[:count])})
            positions.append([row.number(column) for column in row.cells])
            names.append(label[1] if label else cells[-1] if len(cells) - count in (1, 4) else "")
        if end:
            table = np.reshape(positions, (-1, count // 3, 3))
            return [_points(table[:, side], names, "RAS", path) for side in reversed(range(count // 3))]
    raise InputError(path, "is cut short: its points do not end with a semicolon", "Copy it again.")
