"""MetaImage: .mha, and .mhd with its data file. ITK reads the geometry and the type.

Its voxels come through `Block`, because ITK pads a cut file, and inflates a whole sequence for each frame.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.modality import ALIASES
from sonofuse.io.annotations import Annotations, frame_times
from sonofuse.io.blocks import Block, deinterleave, write_block
from sonofuse.io.itk import grid_of, read_header
from sonofuse.io.proxy import ImageProxy, holds_colour
from sonofuse.io.reading import MAX_HEADER_BYTES, check_size, existing_file

_SWEEP = "It is a tracked sweep, whose frames' poses are not used. For a volume, reconstruct it with Plus or SlicerIGT."


def open_metaimage(path: Path) -> ImageProxy | None:
    """None for the rare layouts that are left to ITK alone: text, or data spread over several files."""
    fields, start = _fields(path)

    def is_set(*keys: str) -> bool:
        return any(fields.get(key, "").upper().startswith(("T", "1")) for key in keys)

    data_file, sizes = fields["ElementDataFile"], list(map(int, fields["DimSize"].split()))
    if len(sizes) != int(fields["NDims"]) or len(sizes) not in (2, 3, 4):  # ITK would read past its arrays
        raise InputError(path, "has axes of sizes {}", "Save it with space and at most one more axis.", sizes)
    space = 2 if len(sizes) == 3 and _is_clip(fields) else 3
    check_size(path, sizes[:space], *sizes[space:])
    if re.match(r"LIST\b|.*%\d*d", data_file) or ("BinaryData" in fields and not is_set("BinaryData")):
        return None
    header = read_header(path)
    grid, components = _grid(grid_of(header), fields, space), header.GetNumberOfComponents()
    order: Any = ">" if is_set("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    dtype = sitk.GetArrayViewFromImage(sitk.Image([1, 1], header.GetPixelID())).dtype.newbyteorder(order)
    interleaved = components != 1 and not holds_colour(path, dtype, components)
    if len(counts := sizes[space:] + [components] * interleaved) > 1:
        raise InputError(path, "has both frames and components", "Save one component on its own.")
    frames = counts[0] if counts else 1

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
    stamps = [
        1000 * float(value) for key, value in fields.items() if re.fullmatch(r"Seq_Frame\d+_Timestamp", key)
    ]
    return ImageProxy(
        grid,
        read,
        frames,
        ALIASES.get(fields.get("Modality", "").removeprefix("MET_MOD_").lower()),
        notes=(_SWEEP,)
        * (space == 2 and any(re.fullmatch(r"Seq_Frame0+_\w+Transform", key) for key in fields)),
        times=frame_times(stamps, frames),
        segments=Annotations.from_record(json.loads(fields["Labels"])).segments if "Labels" in fields else {},
        is_silent=frames == 1 and fields.get("Kinds") != "domain domain domain",
    )


def write_metaimage(
    path: Path, grid: Grid, volumes: Iterator[np.ndarray], count: int, vector: bool, about: Annotations
) -> None:
    """ITK would hold all frames at once, and write 1 for an unknown spacing."""
    first = np.stack(list(volumes), -1) if vector else next(volumes)
    rank = 4 if count > 1 and not vector else 2 if grid.is_flat and not vector else 3
    data = path.with_suffix(".zraw")
    with data.open("wb") as file:  # first, because the header states its length
        write_block(file, chain([first], volumes), "zlib")
    direction = np.eye(4)
    direction[:3, :3] = grid.direction
    local, kind = path.suffix.lower() == ".mha", first.dtype.kind
    names = {4: "FLOAT", 8: "DOUBLE"} if kind == "f" else {1: "CHAR", 2: "SHORT", 4: "INT", 8: "LONG_LONG"}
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
        "Kinds": ["domain", "domain", "domain", "list"][:rank],
        "Labels": [json.dumps(replace(about, times=()).record)] * bool(about.segments),
        **{
            f"Seq_Frame{index:04d}_Timestamp": [f"{time / 1000:.6f}"]
            for index, time in enumerate(about.times)
        },
        "ElementNumberOfChannels": [count] if vector else [],
        "ElementType": [f"MET_{'U' * (kind == 'u')}{names[first.itemsize]}"],
        "ElementDataFile": ["LOCAL" if local else data.name],
    }
    lines = (f"{key} = {' '.join(map(str, values))}\n" for key, values in fields.items() if values)
    path.write_bytes(os.fsencode("".join(lines)))
    if local:
        with data.open("rb") as source, path.open("ab") as target:
            shutil.copyfileobj(source, target)
        data.unlink()


def _fields(path: Path) -> tuple[dict[str, str], int]:
    """The header's lines, and where they end. ITK tells neither where the voxels lie nor which fields were absent."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in fields:
            line = file.readline(MAX_HEADER_BYTES)
            if not line or file.tell() > MAX_HEADER_BYTES:
                raise ValueError("its header has no end")
            key, _, value = os.fsdecode(line).partition("=")
            fields[key.strip()] = value.strip()
        return fields, file.tell()


def _steps(fields: dict[str, str]) -> list[float]:
    return list(map(float, fields.get("ElementSpacing", fields.get("ElementSize", "")).split()))


def _is_clip(fields: dict[str, str]) -> bool:
    """Plus calls a reconstructed volume's slices a list too, but gives them a real distance."""
    steps, has_frames = _steps(fields), any(key.startswith("Seq_Frame") for key in fields)
    is_list = has_frames or (fields.get("Kinds", "").endswith("list") and steps != [1, 1, 1])
    return is_list and steps[2:] in ([], [1])


def _grid(grid: Grid, fields: dict[str, str], space: int) -> Grid:
    """A clip's spacing of 1 is a placeholder."""
    steps = _steps(fields)[:space]
    is_known = steps and all(steps) and (space == 3 or steps != [1, 1])
    return Grid(
        grid.size[:space], tuple(grid.step[:space]) if is_known else None, grid.origin, grid.direction
    )
