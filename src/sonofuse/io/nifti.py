"""NIfTI-1 and NIfTI-2 through nibabel, with the geometry that ITK gives them."""

import json
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from io import BytesIO
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip

from sonofuse.core.errors import InputError
from sonofuse.core.grid import RAS_SIGNS, RAS_TO_LPS, Grid
from sonofuse.io.annotations import Annotations
from sonofuse.io.blocks import GZIP_MAGIC, change_guard, ends_after, write_block
from sonofuse.io.proxy import ImageProxy, holds_colour, nearest_orthogonal, shear
from sonofuse.io.reading import check_size, cut_short, has_suffix

_MILLIMETRES = {1: 1000.0, 3: 0.001}
_MILLISECONDS = {8: 1000.0, 16: 1.0, 24: 0.001}
_SCANNER = 1
_SQUARE = 1e-4  # less shear than this is rounding
_OURS = b"sonofuse"  # describes a file whose third axis is surely space, and begins our extension


def open_nifti(path: Path) -> ImageProxy:
    """The header is taken unchecked, because nibabel's checks turn an unknown spacing into 1."""
    with path.open("rb") as probe:
        deflated = probe.read(2) == GZIP_MAGIC
    file: Any = igzip.open(path) if deflated else path.open("rb")
    try:
        head, _ = file.read(540), file.seek(0)
        kind = nibabel.Nifti2Header if nibabel.Nifti2Header.may_contain_header(head) else nibabel.Nifti1Header
        if not kind.may_contain_header(head):
            raise (
                cut_short(path)
                if b"\x5c\x01" in head[:2] or head[2:4] == b"\x01\x5c"
                else ValueError("no NIfTI header")
            )
        header = kind.from_fileobj(file, check=False)
        shape = _shape(header, path)
        header.set_data_offset(max(header.get_data_offset(), header.single_vox_offset))
        voxels = nibabel.arrayproxy.ArrayProxy(file, header, mmap=False)
        length = voxels.offset + prod(shape) * voxels.dtype.itemsize
        proxy, require_unchanged = _open(voxels, header, path), change_guard(path)

        def read(frame: int) -> np.ndarray:
            require_unchanged()
            found = proxy.read(frame)
            if frame == proxy.frames - 1:
                file.read(1)  # gzip's checksum comes at the end
            return found

        # nibabel finds a cut only in the frame that it reads.
        if not ends_after(path, length, deflated) and (not deflated or file.seek(length) < length):
            raise cut_short(path)
    except BaseException:
        file.close()
        raise
    weakref.finalize(read, file.close)
    return replace(proxy, read=read)


def open_nibabel(image: Any, name: str) -> ImageProxy:
    """An image in memory, on the grid that it would have if saved as NIfTI and read back."""
    if not isinstance(image, nibabel.Nifti1Pair):
        image = nibabel.Nifti1Image.from_image(image)
    copy = type(image)(image.dataobj, image.affine, image.header)  # brings the header in line with the affine
    return _open(image.dataobj, copy.header, name)


def write_nifti(
    path: Path, grid: Grid, volumes: Iterator[np.ndarray], count: int, vector: bool, about: Annotations
) -> None:
    """`count` volumes of one type. nibabel would hold them all at once, so it writes only the header."""
    if vector:  # 3D Slicer wants displacements in RAS, and ITK turns them back
        volumes = (np.float32(sign) * volume for sign, volume in zip(RAS_SIGNS, volumes, strict=True))
    first, header = next(volumes), nibabel.Nifti1Header()
    if max(*grid.size, count) > np.iinfo(np.int16).max:
        raise InputError(path.name, "cannot hold an axis longer than 32,767 voxels", "Write .nrrd instead.")
    later = (1, count) if vector else (count,) if count > 1 else ()
    header.set_data_shape((*grid.size[: 2 if grid.is_flat and not later else 3], *later))
    header.set_data_dtype(first.dtype)
    header.set_intent("displacement vector" if vector else "none")
    header["descrip"], header["scl_slope"], header["scl_inter"] = _OURS, 1, 0
    if grid.spacing is not None:  # no unit and no transform is how unknown spacing stays unknown
        header.set_qform(
            RAS_TO_LPS @ replace(grid, direction=nearest_orthogonal(grid.direction)).affine, _SCANNER
        )
        header.set_sform(RAS_TO_LPS @ grid.affine, _SCANNER)
    header.set_xyzt_units("mm" if grid.spacing else None, "sec" if about.times else None)
    if about.times:
        header["toffset"], header["pixdim"][4] = about.times[0] / 1000, about.interval / 1000
    if about.segments or not about.is_regular:
        content = _OURS + json.dumps(about.record).encode()
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", content))
    header.write_to(head := BytesIO())
    with path.open("wb") as file:
        parts: Iterator[Any] = chain([head.getvalue().ljust(header.get_data_offset(), b"\0"), first], volumes)
        write_block(file, parts, "gzip" if has_suffix(path, ".gz") else None)


def _open(voxels: Any, header: Any, name: object) -> ImageProxy:
    shape, stored = _shape(header, name), header.get_data_dtype()
    size, frames, components = shape[:3], shape[3], prod(shape[4:])

    def read(index: int) -> np.ndarray:
        later = np.unravel_index(index, voxels.shape[3:], order="F") if voxels.shape[3:] else ()
        found = (
            np.array(voxels[(..., *later)], copy=True if isinstance(voxels, np.ndarray) else None)
            .reshape(size)
            .T
        )
        if found.dtype.names:
            return np.stack([found[channel] for channel in "RGB"], -1)
        is_scaled = found.dtype.kind == "f" and not isinstance(voxels, np.ndarray)
        return found.astype(np.result_type(stored, np.float32), copy=False) if is_scaled else found

    proxy = _with_components(name, _grid(header, size), read, stored, frames, components)
    about = _annotations(header, proxy.frames)
    return replace(
        proxy,
        times=about.times,
        segments=about.segments,
        is_silent=len(voxels.shape) == 3 and header["descrip"] != _OURS,
    )


def _with_components(
    name: object, grid: Grid, read: Callable[[int], np.ndarray], dtype: np.dtype, frames: int, components: int
) -> ImageProxy:
    """Components follow one another as whole volumes, each with all its frames."""
    if holds_colour(name, dtype, components):
        return ImageProxy(grid, lambda t: np.stack([read(t + c * frames) for c in range(3)], -1), frames)
    if min(frames, components) > 1:
        raise InputError(name, "has both frames and components", "Save one component on its own.")
    return ImageProxy(grid, read, frames * components)


def _shape(header: Any, name: object) -> tuple[int, ...]:
    """With at least five axes."""
    if not 1 <= header["dim"][0] <= 7:
        raise ValueError(f"{header['dim'][0]} axes")
    shape = (*map(int, header.get_data_shape()), 1, 1, 1, 1)
    check_size(name, shape[:3], prod(max(length, 0) for length in shape[3:]))
    return shape


def _annotations(header: Any, frames: int) -> Annotations:
    for content in (bytes(part.get_content()) for part in header.extensions if part.get_code() == 6):
        if content.startswith(_OURS):
            return Annotations.from_record(json.loads(content.removeprefix(_OURS).rstrip(b"\0")))
    unit = _MILLISECONDS.get(int(header["xyzt_units"]) & 56, 0)
    first, interval = (unit * float(str(value)) for value in (header["toffset"], header["pixdim"][4]))
    return Annotations.regular(first, interval * (interval != unit), frames)  # 1 is what tools write for none


def _grid(header: Any, size: tuple[int, ...]) -> Grid:
    """Lengths from `pixdim`, and the pose from the sform, unless only the qform is in scanner space.

    nibabel's own affine takes its lengths from the sform, which has unit scale in real files such as ACDC's.
    """
    unit = int(header["xyzt_units"]) & 7
    steps = np.abs(header["pixdim"][1:4].astype(float))
    if size[2] == 1 and not steps[2] > 0:
        steps[2] = 1
    scale = _MILLIMETRES.get(unit, 1.0)
    poses = []
    if header["sform_code"] > 0:
        affine = header.get_sform()
        if size[2] == 1 and not affine[:3, 2].any():
            affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1])
        if np.linalg.det(affine) != 0:
            poses.append(Grid.from_affine(size, RAS_TO_LPS @ affine))
            steps = steps if np.all(steps > 0) else poses[0].step
    if header["qform_code"] > 0 and not (poses and header["sform_code"] == _SCANNER):
        unscaled = header.copy()
        unscaled["pixdim"][:4] = -1 if header["pixdim"][0] < 0 else 1, 1, 1, 1
        unscaled.quaternion_threshold = -1e-4  # files round a half turn further than nibabel allows
        qform = Grid.from_affine(size, RAS_TO_LPS @ unscaled.get_qform())
        if not (poses and qform.matches(replace(poses[0], spacing=(1, 1, 1)))):
            poses.insert(0, qform)
    if not np.all(steps > 0) or (not poses and not unit and np.all(steps == 1)):
        return Grid(size)
    pose = poses[0] if poses else Grid(size)
    direction = nearest_orthogonal(pose.direction) if shear(pose) < _SQUARE else pose.direction
    return Grid(size, tuple(steps * scale), pose.origin * scale, direction)
