"""NRRD, with 3D Slicer's sequences and segmentations."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import RAS_SIGNS, Grid
from sonofuse.core.image import Image
from sonofuse.io.blocks import Block, deinterleave, write_block
from sonofuse.io.proxy import ImageProxy, holds_colour
from sonofuse.io.reading import MAX_HEADER_BYTES, check_size, cut_short, existing_file

_TYPES = {
    "i1": "int8, int8_t, signed char",
    "u1": "uint8, uint8_t, uchar, unsigned char",
    "i2": "int16, int16_t, short, short int, signed short, signed short int",
    "u2": "uint16, uint16_t, ushort, unsigned short, unsigned short int",
    "i4": "int32, int32_t, int, signed int",
    "u4": "uint32, uint32_t, uint, unsigned int",
    "i8": "int64, int64_t, longlong, long long, long long int, signed long long, signed long long int",
    "u8": "uint64, uint64_t, ulonglong, unsigned long long, unsigned long long int",
    "f4": "float",
    "f8": "double",
}
_CODES = {name: code for code, names in _TYPES.items() for name in names.split(", ")}
_SIGNS: dict[str, Any] = {
    "ras": RAS_SIGNS,
    "right": RAS_SIGNS,
    "las": (1, -1, 1),
    "left-anterior": (1, -1, 1),
}
_MILLIMETRES = {"m": 1000.0, "cm": 10.0, "um": 0.001, "microns": 0.001}
_SPATIAL = ("domain", "space", "???", "none")


def open_nrrd(path: Path) -> ImageProxy | None:
    """None for the rare layouts that are left to ITK: text, bzip2, or data spread over several files."""
    fields, start = _header(path)
    data_file = fields.get("datafile", "")
    plain = fields["encoding"].lower() == "raw"
    if not (plain or fields["encoding"].lower() in ("gzip", "gz")) or re.match(r"LIST\b|.*%\d*d", data_file):
        return None
    if int(fields.get("lineskip", 0)):
        return None
    dtype = np.dtype((">" if fields.get("endian") == "big" else "<") + _CODES[fields["type"].lower()])
    sizes = [int(size) for size in fields["sizes"].split()]
    kinds = fields.get("kinds", "domain " * len(sizes)).lower().split()
    directions = re.findall(r"none|\(.*?\)", fields.get("spacedirections", "")) or [""] * len(sizes)
    axes = list(enumerate(zip(sizes, kinds, directions, strict=True)))
    spatial = [axis for axis, (_, kind, direction) in axes if kind in _SPATIAL and direction != "none"][:3]
    size = tuple(sizes[axis] for axis in spatial)
    before, after = sizes[: spatial[0]], sizes[spatial[-1] + 1 :]
    is_segmentation = "Segment0_ID" in fields
    colour = len(before) == 1 and not is_segmentation and _is_colour(path, kinds[0], dtype, before[0])
    counts = after if colour else before + after
    if len(before) + len(size) + len(after) != len(sizes) or len(counts) > 1 or (colour and before[0] > 4):
        raise InputError(path, "has axes of sizes {}", "Save it with space and at most one more axis.", sizes)
    frames = counts[0] if counts else 1
    check_size(path, size, frames)
    grid = _grid(fields, size, [directions[axis] for axis in spatial], spatial)

    skip = int(fields.get("byteskip", 0))
    data, start = (existing_file(path.parent / data_file), 0) if data_file else (path, start)
    blocks = partial(Block, data, start=-1 if skip == -1 else start, deflated=not plain, skip=max(skip, 0))
    if before and not colour:
        read = deinterleave(blocks, grid.shape, dtype, frames)
    else:
        read = blocks((*grid.shape, *before), dtype, frames).read
    return _segmentation(fields, grid, read, frames) if is_segmentation else ImageProxy(grid, read, frames)


def write_nrrd(
    path: Path,
    grid: Grid,
    volumes: Iterator[np.ndarray],
    count: int,
    vector: bool = False,
    keys: Sequence[str] = (),
) -> None:
    """The frames of a sequence go on a last axis, and the components of a vector field on a first."""
    first = np.stack(list(volumes), -1) if vector else next(volumes)
    rank = 2 if grid.is_flat and count == 1 and not keys else 3
    axes = [
        (size, "domain", _vector(step[:rank]))
        for size, step in zip(grid.size[:rank], grid.affine.T, strict=False)
    ]
    if count > 1:
        axes.insert(0 if vector else rank, (count, "vector" if vector else "list", "none"))
    sizes, kinds, directions = (" ".join(map(str, column)) for column in zip(*axes, strict=True))
    name = _TYPES[first.dtype.str[1:]].split(", ")[0]
    lines = ["NRRD0004", f"type: {name}", f"dimension: {len(axes)}", f"sizes: {sizes}", f"kinds: {kinds}"]
    if grid.spacing is not None:
        lines.append("space: left-posterior-superior" if rank == 3 else "space dimension: 2")
        lines += [f"space directions: {directions}", f"space origin: {_vector(grid.origin[:rank])}"]
    lines += ["endian: little", "encoding: gzip", *keys]
    detached = path.with_suffix(".raw.gz") if path.suffix.lower() == ".nhdr" else None
    path.write_bytes(os.fsencode("\n".join([*lines, f"data file: {detached.name}" if detached else "", ""])))
    with (detached or path).open("ab") as file:
        write_block(file, chain([first], volumes), "gzip")


def write_segmentation(path: Path, labels: Image, segments: Mapping[int, tuple[str, str]]) -> None:
    """A label map as 3D Slicer saves it, with a name and a colour such as #0072b2 for each label."""
    keys, present = (
        ["Segmentation_MasterRepresentation:=Binary labelmap"],
        np.flatnonzero(np.bincount(labels.volume.ravel())),
    )
    for index, label in enumerate(label for label in segments if label in present):
        name, colour = segments[label]
        fields = {
            "ID": name,
            "Name": name,
            "Color": " ".join(f"{level / 255:.4f}" for level in bytes.fromhex(colour[1:])),
            "LabelValue": label,
            "Layer": 0,
            "Extent": " ".join(f"0 {n - 1}" for n in labels.grid.size),
        }
        keys += [f"Segment{index}_{key}:={value}" for key, value in fields.items()]
    write_nrrd(path, labels.grid, iter([labels.volume]), 1, keys=keys)


def _header(path: Path) -> tuple[dict[str, str], int]:
    """Fields in lower case without spaces, key-value pairs as they are, and where the data begin."""
    fields = {}
    with path.open("rb") as file:
        if not file.readline(100).startswith(b"NRRD"):
            raise ValueError("no NRRD header")
        while (line := file.readline(MAX_HEADER_BYTES)).strip():
            if file.tell() > MAX_HEADER_BYTES:
                raise ValueError("its header has no end")
            if found := re.match(r"([^#:][^:]*):(=?)(.*)", os.fsdecode(line)):
                fields[found[1] if found[2] else found[1].lower().replace(" ", "")] = found[3].strip()
        if not line and "datafile" not in fields:
            raise cut_short(path)
        return fields, file.tell()


def _is_colour(path: Path, kind: str, dtype: np.dtype, components: int) -> bool:
    return kind.startswith("rgb") or (kind not in ("list", "time") and holds_colour(path, dtype, components))


def _grid(fields: dict[str, str], size: tuple[int, ...], directions: list[str], spatial: list[int]) -> Grid:
    units = re.findall(r'"(.*?)"', fields.get("spaceunits", fields.get("units", "")))
    scale = _MILLIMETRES.get(next(filter(None, units), "mm"), 1.0)
    if not directions[0]:
        steps = np.array(fields.get("spacings", "nan " * 8).split(), float)[spatial] * scale
        return (
            Grid(size, tuple(np.abs(steps)), direction=np.diag(np.sign(steps)))
            if np.isfinite(steps).all()
            else Grid(size)
        )
    affine = np.eye(4)
    for column, text in [*enumerate(directions), (3, fields.get("spaceorigin", "(0)"))]:
        vector = np.array(text.strip("()").split(","), float)[:3] * scale
        affine[: len(vector), column] = vector
    space = fields.get("space", "").lower()
    affine[:3] *= np.reshape(
        next((s for name, s in _SIGNS.items() if space.startswith(name)), (1, 1, 1)), (3, 1)
    )
    if len(size) == 2 and "space" in fields:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    return Grid.from_affine(size, affine)


def _segmentation(
    fields: dict[str, str], grid: Grid, layer: Callable[[int], np.ndarray], layers: int
) -> ImageProxy:
    """One label for each segment: its own value if that is free. Later segments cover earlier ones."""
    segments: list[tuple[int, int]] = []
    while f"{(key := f'Segment{len(segments)}')}_ID" in fields:
        own_layer = len(segments) if layers > 1 else 0  # older files have a layer for each segment
        segments.append((int(fields.get(f"{key}_Layer", own_layer)), int(fields.get(f"{key}_LabelValue", 0))))
    if not all(0 <= index < layers and 0 <= value < 2**16 for index, value in segments):
        raise ValueError("a segment has no layer")
    if layers == 1:
        return ImageProxy(grid, layer)

    def read(_: int) -> np.ndarray:
        spare = max(value for _, value in segments)
        labels, taken = np.zeros(grid.shape, np.min_scalar_type(spare + len(segments))), {0}
        for index, value in segments:
            label = (spare := spare + 1) if value in taken else value
            taken.add(label)
            labels[layer(index) == value if value else layer(index) != 0] = label
        return labels

    note = "The segmentation has several layers. Where segments overlap, the later one is kept."
    return ImageProxy(grid, read, notes=(note,))


def _vector(values: np.ndarray) -> str:
    return f"({','.join(map(repr, values.tolist()))})"
