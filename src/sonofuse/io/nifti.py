"""NIfTI-1 and NIfTI-2, with the geometry that ITK gives them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import RAS_TO_LPS, Grid
from sonofuse.core.transforms import cross_matrix
from sonofuse.io.blocks import GZIP_MAGIC, Block, inflate, write_block
from sonofuse.io.proxy import ImageProxy, holds_colour, nearest_orthogonal, shear
from sonofuse.io.reading import check_size, cut_short, has_suffix

_TYPES = {
    2: "u1",
    4: "i2",
    8: "i4",
    16: "f4",
    64: "f8",
    256: "i1",
    512: "u2",
    768: "u4",
    1024: "i8",
    1280: "u8",
}
_COLOURS = {128: 3, 2304: 4}
_MILLIMETRES = {1: 1000.0, 3: 0.001}
_SCANNER = 1
_VECTOR_INTENT = 1007
_SQUARE = 1e-4  # less shear than this is rounding

# For each field that we use: its shape, then its type and offset in NIfTI-1 and in NIfTI-2.
_FIELDS: dict[str, Any] = {
    "sizeof_hdr": ((), ("i4", 0), ("i4", 0)),
    "dim": (8, ("i2", 40), ("i8", 16)),
    "intent_code": ((), ("i2", 68), ("i4", 504)),
    "datatype": ((), ("i2", 70), ("i2", 12)),
    "bitpix": ((), ("i2", 72), ("i2", 14)),
    "pixdim": (8, ("f4", 76), ("f8", 104)),
    "vox_offset": ((), ("f4", 108), ("i8", 168)),
    "scl_slope": ((), ("f4", 112), ("f8", 176)),
    "scl_inter": ((), ("f4", 116), ("f8", 184)),
    "xyzt_units": ((), ("u1", 123), ("i4", 500)),
    "qform_code": ((), ("i2", 252), ("i4", 344)),
    "sform_code": ((), ("i2", 254), ("i4", 348)),
    "quatern": (3, ("f4", 256), ("f8", 352)),
    "qoffset": (3, ("f4", 268), ("f8", 376)),
    "srow": ((3, 4), ("f4", 280), ("f8", 400)),
    "magic": ((), ("S3", 344), ("S3", 4)),
}


def open_nifti(path: Path) -> ImageProxy:
    with path.open("rb") as file:
        head = file.read(540)
    deflated = head.startswith(GZIP_MAGIC)
    header = _parse(next(inflate(path), b"") if deflated else head, path)
    size, frames, components = _extent(header, path)
    code = int(header["datatype"])
    if code not in _TYPES | _COLOURS:
        raise InputError(path, "holds complex or unknown numbers (type {})", "Save it as real numbers.", code)
    dtype = np.dtype(header.dtype["dim"].base.byteorder + _TYPES.get(code, "u1"))
    shape = size[::-1] + ((_COLOURS[code],) if code in _COLOURS else ())
    skip = max(int(header["vox_offset"]), int(header["sizeof_hdr"]) + 4)
    block = Block(path, shape, dtype, frames * components, deflated=deflated, skip=skip)
    slope, intercept = float(header["scl_slope"]), float(np.nan_to_num(header["scl_inter"]))
    scaled = code in _TYPES and np.isfinite(slope) and slope != 0 and (slope, intercept) != (1, 0)

    def read(frame: int) -> np.ndarray:
        voxels = block.read(frame)
        return (voxels * slope + intercept).astype(np.result_type(dtype, np.float32)) if scaled else voxels

    return _stored(path, _grid(header, size), read, dtype, frames, components)


def open_nibabel(image: Any, name: str) -> ImageProxy:
    """An image in memory, on the grid that it would have if saved as NIfTI and read back."""
    import nibabel

    if not isinstance(image, nibabel.Nifti1Pair):
        image = nibabel.Nifti1Image.from_image(image)
    copy = type(image)(image.dataobj, image.affine, image.header)  # brings the header in line with the affine
    header = _parse(copy.header.binaryblock, name)
    size, frames, components = _extent(header, name)

    def read(index: int) -> np.ndarray:
        later = np.unravel_index(index, image.shape[3:], order="F") if image.shape[3:] else ()
        voxels = np.array(image.dataobj[(..., *later)]).reshape(size).T
        return np.stack([voxels[channel] for channel in "RGB"], -1) if voxels.dtype.names else voxels

    return _stored(name, _grid(header, size), read, image.get_data_dtype(), frames, components)


def write_nifti(
    path: Path, grid: Grid, volumes: Iterator[np.ndarray], count: int, vector: bool = False
) -> None:
    """`count` volumes of one type: the frames of a sequence, or the components of a vector field."""
    first = next(volumes)
    if max(*grid.size, count) > np.iinfo(np.int16).max:
        raise InputError(path.name, "cannot hold an axis longer than 32,767 voxels", "Write .nrrd instead.")
    header = np.zeros((), _layout(1, "="))
    rank = 5 if vector else 4 if count > 1 else 2 if grid.is_flat else 3
    header["sizeof_hdr"], header["magic"], header["vox_offset"], header["scl_slope"] = 348, b"n+1", 352, 1
    header["dim"] = [rank, *grid.size, *((1, count) if vector else (count, 1)), 1, 1]
    header["intent_code"] = _VECTOR_INTENT if vector else 0
    header["datatype"] = next(code for code, kind in _TYPES.items() if first.dtype == kind)
    header["bitpix"] = 8 * first.itemsize
    handedness = np.sign(np.linalg.det(grid.direction))
    header["pixdim"] = [handedness, *grid.step, 1, 1, 1, 1]
    if grid.spacing is not None:  # no unit and no transform is how unknown spacing stays unknown
        header["xyzt_units"], header["qform_code"], header["sform_code"] = 2, _SCANNER, _SCANNER
        header["srow"] = (RAS_TO_LPS @ grid.affine)[:3]
        header["qoffset"] = header["srow"][:, 3]
        turn = RAS_TO_LPS[:3, :3] @ nearest_orthogonal(grid.direction) * [1, 1, handedness]
        header["quatern"] = _quaternion(turn)
    parts: Iterable[bytes | np.ndarray] = chain([header.tobytes() + bytes(4), first], volumes)
    with path.open("wb") as file:
        write_block(file, parts, "gzip" if has_suffix(path, ".gz") else None)


def _stored(
    name: object, grid: Grid, read: Callable[[int], np.ndarray], dtype: np.dtype, frames: int, components: int
) -> ImageProxy:
    """Components follow one another as whole volumes, each with all its frames."""
    if holds_colour(name, dtype, components):
        return ImageProxy(grid, lambda t: np.stack([read(t + c * frames) for c in range(3)], -1), frames)
    if min(frames, components) > 1:
        raise InputError(name, "has both frames and components", "Save one component on its own.")
    return ImageProxy(grid, read, frames * components)


def _layout(version: int, order: str) -> np.dtype:
    return np.dtype(
        {
            "names": list(_FIELDS),
            "formats": [(order + field[version][0], field[0]) for field in _FIELDS.values()],
            "offsets": [field[version][1] for field in _FIELDS.values()],
            "itemsize": 348 if version == 1 else 540,
        }
    )


def _parse(head: bytes, name: object) -> Any:
    for version, order in (1, "<"), (1, ">"), (2, "<"), (2, ">"):
        layout = _layout(version, order)
        if head[:4] == np.array(layout.itemsize, order + "i4").tobytes():
            if len(head) < layout.itemsize:
                raise cut_short(name)
            return np.frombuffer(head[: layout.itemsize], layout)[0]
    raise ValueError("no NIfTI header")


def _extent(header: Any, name: object) -> tuple[tuple[int, ...], int, int]:
    """The size, the frames and the components."""
    rank, *lengths = header["dim"].tolist()
    if not 1 <= rank <= 7:
        raise ValueError(f"{rank} axes")
    lengths = [*lengths[:rank], 1, 1, 1]
    check_size(name, lengths[:3], prod(max(length, 0) for length in lengths[3:]))
    return tuple(lengths[:3]), lengths[3], prod(lengths[4:])


def _grid(header: Any, size: tuple[int, ...]) -> Grid:
    """Lengths from `pixdim`, and the pose from the sform, unless only the qform is in scanner space."""
    unit = int(header["xyzt_units"]) & 7
    steps = np.abs(header["pixdim"][1:4].astype(float))
    if size[2] == 1 and not steps[2] > 0:
        steps[2] = 1
    scale = _MILLIMETRES.get(unit, 1.0)
    poses = []
    if header["sform_code"] > 0:
        affine = np.vstack([header["srow"].astype(float), [0, 0, 0, 1]])
        if size[2] == 1 and not affine[:3, 2].any():
            affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1])
        if np.linalg.det(affine) != 0:
            poses.append(Grid.from_affine(size, RAS_TO_LPS @ affine))
            steps = steps if np.all(steps > 0) else poses[0].step
    if header["qform_code"] > 0:
        turn = _rotation(header["quatern"].astype(float)) * [1, 1, -1 if header["pixdim"][0] < 0 else 1]
        flip = RAS_TO_LPS[:3, :3]
        qform = Grid(size, None, flip @ header["qoffset"], flip @ turn)
        rounded = poses and qform.matches(replace(poses[0], spacing=None))
        if not (poses and (header["sform_code"] == _SCANNER or rounded)):
            poses.insert(0, qform)
    if not np.all(steps > 0) or (not poses and not unit and np.all(steps == 1)):
        return Grid(size)
    pose = poses[0] if poses else Grid(size)
    direction = nearest_orthogonal(pose.direction) if shear(pose) < _SQUARE else pose.direction
    return Grid(size, tuple(steps * scale), pose.origin * scale, direction)


def _rotation(vector: np.ndarray) -> np.ndarray:
    """The rotation of a unit quaternion, from its three imaginary parts."""
    rest = 1 - vector @ vector
    real, vector = (np.sqrt(rest), vector) if rest > 1e-7 else (0.0, vector / np.linalg.norm(vector))
    cross = cross_matrix(vector)
    return np.eye(3) + 2 * real * cross + 2 * cross @ cross


def _quaternion(turn: np.ndarray) -> np.ndarray:
    """The inverse of `_rotation`, from the largest row of the quaternion's outer product."""
    outer = np.empty((4, 4))
    outer[0, 0] = 1 + np.trace(turn)
    outer[0, 1:] = outer[1:, 0] = (turn - turn.T)[(2, 0, 1), (1, 2, 0)]
    outer[1:, 1:] = turn + turn.T + (1 - np.trace(turn)) * np.eye(3)
    row = outer[np.argmax(np.diag(outer))]
    return row[1:] / np.linalg.norm(row) * (-1 if row[0] < 0 else 1)
