"""NRRD through pynrrd, with 3D Slicer's sequences and segmentations."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import RAS_SIGNS, Grid
from sonofuse.core.labels import Segment, hex_colour
from sonofuse.io.annotations import Annotations, frame_times
from sonofuse.io.blocks import Block, deinterleave, write_block
from sonofuse.io.proxy import ImageProxy, holds_colour
from sonofuse.io.reading import check_size, cut_short, existing_file

_SIGNS: dict[str, Any] = {
    "ras": RAS_SIGNS,
    "right": RAS_SIGNS,
    "las": (1, -1, 1),
    "left-anterior": (1, -1, 1),
}
_MILLIMETRES = {"m": 1000.0, "cm": 10.0, "um": 0.001, "microns": 0.001}
_SPATIAL = ("domain", "space", "???", "none")
_SURELY_SPACE = "third axis"


def open_nrrd(path: Path) -> ImageProxy | None:
    """None for data spread over several files, which is left to ITK."""
    with path.open("rb") as file:
        header, start = nrrd.read_header(file), file.tell()
    if re.match(r"LIST\b|.*%\d*d", header.get("data file", header.get("datafile", ""))):
        return None
    sizes = header["sizes"].tolist()
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * len(sizes))]
    steps = np.array(header.get("space directions", np.ones((len(sizes), 1))), float)
    spatial = [
        axis for axis, kind in enumerate(kinds) if kind in _SPATIAL and np.isfinite(steps[axis]).all()
    ][:3]
    size = tuple(sizes[axis] for axis in spatial)
    before, after = sizes[: spatial[0]], sizes[spatial[-1] + 1 :]
    is_segmentation, dtype = "Segment0_ID" in header, _type_of(header)
    colour = len(before) == 1 and not is_segmentation and _is_colour(path, kinds[0], dtype, before[0])
    counts = after if colour else before + after
    if len(before) + len(size) + len(after) != len(sizes) or len(counts) > 1 or (colour and before[0] > 4):
        raise InputError(path, "has axes of sizes {}", "Save it with space and at most one more axis.", sizes)
    frames = counts[0] if counts else 1
    check_size(path, size, frames)
    grid = _grid(header, size, spatial)
    read = _frames(path, header, start, (*grid.shape, *before * colour), frames, bool(before) and not colour)
    if is_segmentation:
        return _segmentation(header, grid, read, frames)
    times = _times(header, 0 if before and not colour else len(sizes) - 1, frames)
    return ImageProxy(grid, read, frames, times=times, is_silent=frames == 1 and _SURELY_SPACE not in header)


def write_nrrd(
    path: Path, grid: Grid, volumes: Iterator[np.ndarray], count: int, vector: bool, about: Annotations
) -> None:
    """Frames go on a last axis, and a vector's components on a first. pynrrd would hold all frames at once."""
    first = np.stack(list(volumes), -1) if vector else next(volumes)
    segments = _segment_keys(first, about, grid) if count == 1 else []
    rank = 2 if grid.is_flat and count == 1 and not segments else 3
    steps = [nrrd.format_vector(step[:rank]) for step in grid.affine.T[:rank]]
    axes = [(size, "domain", step) for size, step in zip(grid.size, steps, strict=False)]
    if count > 1:
        axes.insert(0 if vector else rank, (count, "vector" if vector else "list", "none"))
    sizes, kinds, directions = (" ".join(map(str, column)) for column in zip(*axes, strict=True))
    name = {"float32": "float", "float64": "double"}.get(first.dtype.name, first.dtype.name)
    lines = ["NRRD0004", f"type: {name}", f"dimension: {len(axes)}", f"sizes: {sizes}", f"kinds: {kinds}"]
    if grid.spacing is not None:
        lines.append("space: left-posterior-superior" if rank == 3 else "space dimension: 2")
        lines += [
            f"space directions: {directions}",
            f"space origin: {nrrd.format_vector(grid.origin[:rank])}",
        ]
    if about.times:
        lines += ['labels: "" "" "" "time"', 'units: "" "" "" "s"', "axis 3 index type:=numeric"]
        lines.append(f"axis 3 index values:={' '.join(f'{time / 1000:.6f}' for time in about.times)}")
    lines += ["endian: little", "encoding: gzip", f"{_SURELY_SPACE}:=space", *segments]
    detached = path.with_suffix(".raw.gz") if path.suffix.lower() == ".nhdr" else None
    path.write_bytes(os.fsencode("\n".join([*lines, f"data file: {detached.name}" if detached else "", ""])))
    with (detached or path).open("ab") as file:
        write_block(file, chain([first], volumes), "gzip")


def _type_of(header: dict) -> np.dtype:
    """pynrrd knows the type's many names, and tells only by reading: here, one voxel."""
    voxel = {"type": header["type"].lower(), "dimension": 1, "sizes": np.ones(1, int), "encoding": "ascii"}
    return nrrd.read_data(voxel, BytesIO(b"0")).dtype.newbyteorder(
        ">" if header.get("endian") == "big" else "<"
    )


def _frames(
    path: Path, header: dict, start: int, shape: tuple[int, ...], frames: int, interleaved: bool
) -> Callable[[int], np.ndarray]:
    """pynrrd holds a whole sequence at once, and inflates a file to any size, so it gets only rare encodings."""
    fields = {key.replace(" ", ""): value for key, value in header.items()}
    encoding, skip = header["encoding"].lower(), fields.get("byteskip", 0)
    if encoding not in ("raw", "gzip", "gz") or fields.get("lineskip"):
        voxels = cache(lambda: nrrd.read(str(path), index_order="C")[0])
        return lambda index: (np.moveaxis(voxels(), -1, 0) if interleaved else voxels()).reshape(-1, *shape)[
            index
        ]
    if "datafile" not in fields and start >= path.stat().st_size:
        raise cut_short(path)
    data, start = (
        (existing_file(path.parent / fields["datafile"]), 0) if "datafile" in fields else (path, start)
    )
    blocks = partial(
        Block, data, start=-1 if skip == -1 else start, deflated=encoding != "raw", skip=max(skip, 0)
    )
    dtype = _type_of(header)
    return deinterleave(blocks, shape, dtype, frames) if interleaved else blocks(shape, dtype, frames).read


def _is_colour(path: Path, kind: str, dtype: np.dtype, components: int) -> bool:
    return kind.startswith("rgb") or (kind not in ("list", "time") and holds_colour(path, dtype, components))


def _grid(header: dict, size: tuple[int, ...], spatial: list[int]) -> Grid:
    units = header.get("space units") or [header["units"][axis] for axis in spatial if "units" in header]
    scale = _MILLIMETRES.get(next(filter(None, units), "mm"), 1.0)
    if "space directions" not in header:
        steps = header.get("spacings", np.full(8, np.nan))[spatial] * scale
        is_known = np.isfinite(steps).all()
        return Grid(size, tuple(np.abs(steps)), direction=np.diag(np.sign(steps))) if is_known else Grid(size)
    affine = np.eye(4)
    directions = (header["space directions"][axis] for axis in spatial)
    for column, vector in [*enumerate(directions), (3, header.get("space origin", np.zeros(3)))]:
        affine[: len(vector[:3]), column] = scale * np.array(vector[:3])
    space = header.get("space", "").lower()
    affine[:3] *= np.reshape(
        next((s for name, s in _SIGNS.items() if space.startswith(name)), (1, 1, 1)), (3, 1)
    )
    if len(size) == 2 and space:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    return Grid.from_affine(size, affine)


def _times(header: dict, axis: int, frames: int) -> tuple[float, ...]:
    """Slicer's index is in seconds, unless its label or its unit says otherwise."""
    label, unit = (header[key][axis] if key in header else "" for key in ("labels", "units"))
    if label.lower() in ("", "time"):
        with suppress(ValueError):
            values = np.array(header.get(f"axis {axis} index values", "").split(), float)
            return frame_times(values * (1 if unit == "ms" else 1000), frames)
    return ()


def _segment_keys(labels: np.ndarray, about: Annotations, grid: Grid) -> list[str]:
    """As 3D Slicer saves them. A header is ASCII, so other letters are escaped."""
    present = np.unique(labels) if about.segments else ()
    keys = []
    for index, label in enumerate(label for label in about.segments if label in present):
        name, colour = about.segments[label]
        fields = {
            "ID": f"Segment_{label}",
            "Name": name.encode("unicode_escape").decode(),
            "LabelValue": label,
        }
        fields |= {"Layer": 0, "Extent": " ".join(f"0 {n - 1}" for n in grid.size)}
        if colour:
            fields["Color"] = " ".join(f"{level / 255:.4f}" for level in bytes.fromhex(colour[1:]))
        keys += [f"Segment{index}_{key}:={value}" for key, value in fields.items()]
    return keys and ["Segmentation_MasterRepresentation:=Binary labelmap", *keys]


def _segmentation(header: dict, grid: Grid, layer: Callable[[int], np.ndarray], layers: int) -> ImageProxy:
    """One label for each segment: its own value if that is free. Later segments cover earlier ones."""
    places: list[tuple[int, int]] = []
    while f"{(key := f'Segment{len(places)}')}_ID" in header:
        own_layer = len(places) if layers > 1 else 0  # older files have a layer for each segment
        places.append((int(header.get(f"{key}_Layer", own_layer)), int(header.get(f"{key}_LabelValue", 0))))
    if not all(0 <= index < layers and 0 <= value < 2**16 for index, value in places):
        raise ValueError("a segment has no layer")
    segments, spare = dict[int, Segment](), max(value for _, value in places)
    for number, (_, value) in enumerate(places):
        name, colour = (header.get(f"Segment{number}_{key}", "") for key in ("Name", "Color"))
        label = (spare := spare + 1) if value in (0, *segments) else value
        name = name.encode("latin-1", "backslashreplace").decode("unicode_escape", "replace")
        segments[label] = Segment(name, hex_colour(np.array(colour.split(), float)) if colour else None)
    proxy = ImageProxy(grid, layer, segments=segments)
    if layers == 1:
        return proxy

    def read(_: int) -> np.ndarray:
        labels = np.zeros(grid.shape, np.min_scalar_type(spare))
        for label, (index, value) in zip(segments, places, strict=True):
            labels[layer(index) == value if value else layer(index) != 0] = label
        return labels

    note = "The segmentation has several layers. Where segments overlap, the later one is kept."
    return replace(proxy, read=read, notes=(note,))
