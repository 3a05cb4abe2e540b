"""Transforms as ITK and 3D Slicer store them."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from sonofuse.core.bspline import BSpline
from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.transforms import Affine, Chain, PointMap, Transform
from sonofuse.io.annotations import Annotations
from sonofuse.io.formats import write_volumes
from sonofuse.io.itk import check_container, quiet
from sonofuse.io.outputs import staged_file
from sonofuse.io.proxy import check_grid
from sonofuse.io.reading import (
    MAX_TEXT_BYTES,
    FilePath,
    cut_short,
    existing_file,
    fails_elsewhere,
    has_suffix,
    parsing,
    read_text,
)

_TRIAL = "import SimpleITK; SimpleITK.ReadTransform(path)"
_TEXT = (".tfm", ".txt")
_SUFFIXES = (".h5", ".hdf5", ".mat", *_TEXT)


def read_transform(path: FilePath, *, intact: bool = False) -> Transform:
    """A linear, B-spline or composite transform. It maps points as ITK's `TransformPoint` does.

    Damage can make HDF5 crash, so another process tries the file first, unless a checksum shows it `intact`.
    """
    file = existing_file(path, MAX_TEXT_BYTES)
    if not has_suffix(file, *_SUFFIXES):
        raise InputError(file, "is not an ITK transform", "Save the transform as .h5 or .tfm.")
    with parsing(file, "an ITK transform"), quiet():
        check_container(file)
        if not intact and has_suffix(file, ".h5", ".hdf5") and fails_elsewhere(_TRIAL, file):
            raise ValueError("ITK cannot read it")
        steps = _text_steps(file) if has_suffix(file, *_TEXT) else _steps(sitk.ReadTransform(str(file)), file)
    return steps[0] if len(steps) == 1 else Chain(tuple(steps))


def from_sitk_transform(transform: Any) -> PointMap:
    """Any of SimpleITK's transforms, as far as a few points need it."""
    if transform.GetDimension() != 3:
        raise InputError(
            None, "The transform is not 3D", "Give one that maps points of the echo to the scan."
        )
    return lambda points: np.array([transform.TransformPoint(point) for point in points.tolist()])


def write_transform(transform: Transform, path: FilePath) -> None:
    if not has_suffix(path, *_SUFFIXES):
        raise InputError(path, "is not a name for a transform", "End it with .h5 or .tfm.")
    converted = transform.to_sitk()
    with staged_file(path) as staged, quiet():
        # HDF5 can crash on a full disk, and ITK's text writer ignores one. So try the room first.
        staged.write_bytes(bytes(_room(transform)))
        staged.unlink()
        try:
            sitk.WriteTransform(converted, str(staged))
        except RuntimeError as error:
            raise OSError("ITK could not write it") from error


def write_displacement_field(transform: Transform, grid: Grid, path: FilePath) -> None:
    """How far the transform moves each voxel of a grid, as a vector image that ITK reads in LPS."""
    points = grid.points()
    field = (transform(points) - points).T.astype(np.float32).reshape(3, *grid.shape)
    with staged_file(path) as staged:
        write_volumes(staged, grid, iter(field), 3, Annotations(), vector=True)


def is_elastix(text: str) -> bool:
    return bool(re.search(r"(?m)^\s*\(TransformParameters\s", text))


def _room(transform: Transform) -> int:
    """More bytes than the transform takes in any format."""
    if isinstance(transform, Chain):
        return (1 << 15) + sum(map(_room, transform.steps))
    return (1 << 15) + (26 * transform.coefficients.size if isinstance(transform, BSpline) else 0)


def _steps(transform: Any, path: Path) -> list[Transform]:
    transform, rank = transform.Downcast(), transform.GetDimension()
    # SimpleITK wraps a linear kind that it lacks, such as ITK-SNAP's, in a composite that never unwraps.
    if isinstance(transform, sitk.CompositeTransform) and not transform.IsLinear():
        parts = [transform.GetNthTransform(i) for i in range(transform.GetNumberOfTransforms())]
        return [step for part in reversed(parts) for step in _steps(part, path)]
    if isinstance(transform, sitk.BSplineTransform) and (rank, transform.GetOrder()) == (3, 3):
        return [_spline(np.array(transform.GetParameters()), np.array(transform.GetFixedParameters()), path)]
    if not transform.IsLinear():
        raise InputError(
            path, "holds a {}", "Give a linear or a cubic 3D B-spline transform.", transform.GetName()
        )
    origin, *units = (transform.TransformPoint(point) for point in np.eye(rank + 1, rank, -1).tolist())
    matrix = np.eye(4)
    matrix[:rank, :rank], matrix[:rank, 3] = np.subtract(units, origin).T, origin
    if not np.all(np.abs(matrix) < 1e9) or abs(np.linalg.det(matrix)) < 1e-12:
        raise ValueError("its matrix has no inverse")
    return [Affine(matrix)]


def _spline(parameters: np.ndarray, fixed: np.ndarray, path: Path) -> BSpline:
    direction = fixed[9:].reshape(3, 3) if len(fixed) > 9 else np.eye(3)
    knots = check_grid(path, Grid(tuple(fixed[:3]), tuple(fixed[6:9].reshape(3)), fixed[3:6], direction))
    if not np.all(np.abs(parameters) < 1e9):
        raise ValueError("a coefficient is not a number")
    return BSpline(knots, np.stack(list(parameters.reshape(3, *knots.shape)), -1))


def _text_steps(path: Path) -> list[Transform]:
    """Read here because ITK lacks Slicer's kinds of B-spline, and takes a cut file for a whole one."""
    if is_elastix(text := read_text(path)):
        remedy = (
            'Run elastix with (WriteITKCompositeTransform "true") and (ITKTransformOutputFileNameExtension "h5"), '
            "and the echo as the fixed image. Give the .h5 file that it writes."
        )
        raise InputError(path, "holds elastix parameters, which are not read", remedy)
    entries = re.split(r"^\s*Transform\s*:", text, flags=re.MULTILINE)[1:]
    kinds = [entry.split()[0] for entry in entries]
    if not entries:
        raise ValueError("no line starts with 'Transform:'")
    steps = [
        _text_step(k, entry, path) for k, entry in zip(kinds, entries, strict=True) if "Composite" not in k
    ]
    if not steps:
        raise cut_short(path)
    if "BSplineDeformable" in kinds[0] and len(steps) == 2:
        spline, bulk = steps
        if isinstance(spline, BSpline) and isinstance(bulk, Affine):
            # This older kind adds its displacement to a bulk transform: A(x) + d(x) = A(x + A⁻¹d(x)).
            chain = Chain((BSpline(spline.knots, spline.coefficients @ bulk.inverse().linear.T), bulk))
            return list((chain.inverse() if kinds[0].startswith("Inverse") else chain).steps)
    kinds = [kind for kind in kinds if "Composite" not in kind]
    return [s.inverse() if k.startswith("Inverse") else s for k, s in zip(kinds, steps, strict=True)][::-1]


def _text_step(kind: str, entry: str, path: Path) -> Transform:
    lines = [
        re.search(rf"^\s*{key}\s*:(.*)", entry, re.MULTILINE) for key in ("Parameters", "FixedParameters")
    ]
    if not (lines[0] and lines[1]):
        raise cut_short(path)
    parameters, fixed = (np.array(line[1].split(), float) for line in (lines[0], lines[1]))
    if re.fullmatch(r"(Inverse)?BSpline(Deformable)?Transform_(double|float)_3_3", kind):
        return _spline(parameters, fixed, path)
    if not re.fullmatch(
        r"(Affine|Matrix|Rigid|Euler|Versor|Simil|Scal|Transl|Ident|Cent|Quat|Fixed|Compose)\w+", kind
    ):
        raise InputError(path, "holds a {}", "Give a linear or a cubic 3D B-spline transform.", kind[:60])
    rank = int(kind[-1])
    if len(fixed) < rank and not kind.startswith(("Transl", "Ident")):
        raise cut_short(path)

    def read(lines: str) -> Any:
        with tempfile.TemporaryDirectory() as folder:  # only ITK's reader knows every kind's parameters
            (single := Path(folder, "step.tfm")).write_text(f"#Insight Transform File V1.0\n{lines}\n")
            return sitk.ReadTransform(str(single))

    header = "Transform: " + re.sub(
        "^(Rigid3DTransform|MatrixOffsetTransformBase)", "AffineTransform", kind
    )  # the same parameters, and ITK has it
    if (expected := len(read(header).GetParameters())) != len(parameters):
        raise ValueError(f"it has {len(parameters)} parameters where {expected} belong")
    values = (" ".join(map(repr, numbers.tolist())) for numbers in (parameters, fixed))
    return _steps(read("{}\nParameters: {}\nFixedParameters: {}".format(header, *values)), path)[0]
