"""MetaImage: .mha, and .mhd with its data file."""

import os
import re
import shutil
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.modality import ALIASES
from sonofuse.io.blocks import Block, deinterleave, write_block
from sonofuse.io.proxy import ImageProxy, holds_colour
from sonofuse.io.reading import MAX_HEADER_BYTES, check_size, existing_file

_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


def open_metaimage(path: Path) -> ImageProxy | None:
    """None for the rare layouts that are left to ITK: text, or data spread over several files."""
    fields, start = _header(path)

    def numbers(*keys: str) -> np.ndarray | None:
        return next((np.array(fields[key].split(), float) for key in keys if key in fields), None)

    def is_set(*keys: str) -> bool:
        return any(fields.get(key, "").upper().startswith(("T", "1")) for key in keys)

    data_file = fields["ElementDataFile"]
    if re.match(r"LIST\b|.*%\d*d", data_file) or ("BinaryData" in fields and not is_set("BinaryData")):
        return None
    rank = int(fields["NDims"])
    sizes = [int(size) for size in fields["DimSize"].split()[:rank]]
    spatial = rank - 1 if fields.get("Kinds", "").endswith("list") else min(rank, 3)
    order = ">" if is_set("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    dtype = np.dtype(order + _TYPES[fields["ElementType"].removesuffix("_ARRAY")])
    components = int(fields.get("ElementNumberOfChannels", 1))
    interleaved = components != 1 and not holds_colour(path, dtype, components)
    counts = sizes[spatial:] + [components] * interleaved
    if len(counts) > 1 or len(sizes) != rank:
        raise InputError(path, "has axes of sizes {}", "Save it with space and at most one more axis.", sizes)
    frames = counts[0] if counts else 1
    check_size(path, sizes[:spatial], frames)

    spacing, origin = numbers("ElementSpacing", "ElementSize"), numbers("Offset", "Position", "Origin")
    axes = numbers("TransformMatrix", "Rotation", "Orientation")
    steps = np.ones(spatial) if spacing is None else spacing[:rank].reshape(rank)[:spatial]
    grid = Grid(
        tuple(sizes[:spatial]),
        None if spacing is None or not steps.all() else tuple(np.abs(steps)),
        np.zeros(3) if origin is None else origin[:rank].reshape(rank)[:spatial],
        (np.eye(rank) if axes is None else axes.reshape(rank, rank).T)[:spatial, :spatial]
        * np.copysign(1, steps),
    )
    data, start = (
        (path, start) if data_file.upper() == "LOCAL" else (existing_file(path.parent / data_file), 0)
    )
    blocks = partial(
        Block, data, start=int(fields.get("HeaderSize", 0)) or start, deflated=is_set("CompressedData")
    )
    if interleaved:
        read = deinterleave(blocks, grid.shape, dtype, frames)
    else:
        read = blocks(grid.shape + (components,) * (components > 1), dtype, frames).read
    return ImageProxy(
        grid, read, frames, ALIASES.get(fields.get("Modality", "").removeprefix("MET_MOD_").lower())
    )


def write_metaimage(
    path: Path, grid: Grid, volumes: Iterator[np.ndarray], count: int, vector: bool = False
) -> None:
    first = np.stack(list(volumes), -1) if vector else next(volumes)
    rank = 4 if count > 1 and not vector else 2 if grid.is_flat and not vector else 3
    data = path.with_suffix(".zraw")
    with data.open("wb") as file:  # first, because the header states its length
        write_block(file, chain([first], volumes), "zlib")
    direction = np.eye(4)
    direction[:3, :3] = grid.direction
    local = path.suffix.lower() == ".mha"
    fields: dict[str, list] = {
        "ObjectType": ["Image"],
        "NDims": [rank],
        "BinaryData": [True],
        "BinaryDataByteOrderMSB": [False],
        "CompressedData": [True],
        "CompressedDataSize": [data.stat().st_size],
        "TransformMatrix": direction[:rank, :rank].T.ravel().tolist(),
        "Offset": [*grid.origin.tolist(), 0][:rank],
        "ElementSpacing": [*grid.spacing, 1][:rank] if grid.spacing else [],
        "DimSize": [*grid.size, count][:rank],
        "ElementNumberOfChannels": [count] if vector else [],
        "ElementType": [next(name for name, code in _TYPES.items() if first.dtype == code)],
        "ElementDataFile": ["LOCAL" if local else data.name],
    }
    lines = (f"{key} = {' '.join(map(str, values))}\n" for key, values in fields.items() if values)
    path.write_bytes(os.fsencode("".join(lines)))
    if local:
        with data.open("rb") as source, path.open("ab") as target:
            shutil.copyfileobj(source, target)
        data.unlink()


def _header(path: Path) -> tuple[dict[str, str], int]:
    """The fields, and where they end."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in fields:
            line = file.readline(MAX_HEADER_BYTES)
            if not line or file.tell() > MAX_HEADER_BYTES:
                raise ValueError("its header has no end")
            key, _, value = os.fsdecode(line).partition("=")
            fields[key.strip()] = value.strip()
        return fields, file.tell()
