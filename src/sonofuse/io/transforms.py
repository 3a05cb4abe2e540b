"""Transforms as ITK and 3D Slicer store them."""

from typing import Any

import numpy as np
import SimpleITK as sitk

from sonofuse.core.bspline import BSpline
from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.transforms import Affine, Chain, Transform
from sonofuse.io.images import write_vectors
from sonofuse.io.itk import quiet
from sonofuse.io.outputs import staged_file
from sonofuse.io.reading import MAX_TEXT_BYTES, FilePath, existing_file, has_suffix, parsing
from sonofuse.io.stored import check_grid

SUFFIXES = (".h5", ".hdf5", ".tfm", ".txt", ".mat")


def read_transform(path: FilePath) -> Transform:
    """A linear, B-spline or composite transform. It maps points as ITK's `TransformPoint` does."""
    file = existing_file(path, MAX_TEXT_BYTES)
    with parsing(file, "an ITK transform"), quiet():
        steps = _steps(sitk.ReadTransform(str(file)), file)
    return steps[0] if len(steps) == 1 else Chain(tuple(steps))


def write_transform(transform: Transform, path: FilePath) -> None:
    if not has_suffix(path, *SUFFIXES):
        raise InputError(f"{path} is not a name for a transform. End it with .h5 or .tfm.")
    with staged_file(path) as staged, quiet():
        try:
            sitk.WriteTransform(to_sitk_transform(transform), str(staged))
        except RuntimeError as error:
            raise OSError("the disk refused it") from error


def write_displacement_field(transform: Transform, grid: Grid, path: FilePath) -> None:
    """How far the transform moves each voxel of a grid, as an ITK vector image with LPS components."""
    field = np.empty((3, *grid.shape), np.float32)
    plane = grid.cropped((slice(0, 1), slice(None), slice(None))).points()
    for z in range(grid.size[2]):
        points = plane + z * grid.affine[:3, 2]
        field[:, z] = (transform(points) - points).T.reshape(3, *grid.shape[1:])
    write_vectors(field, grid, path)


def to_sitk_transform(transform: Transform) -> Any:
    if isinstance(transform, Affine):
        return sitk.AffineTransform(transform.linear.ravel().tolist(), transform.shift.tolist())
    if isinstance(transform, BSpline):
        knots, spline = transform.knots, sitk.BSplineTransform(3)
        spline.SetFixedParameters([*knots.size, *knots.origin, *knots.step, *knots.direction.ravel()])
        spline.SetParameters(np.moveaxis(transform.coefficients, 3, 0).ravel().tolist())
        return spline
    if isinstance(transform, Chain):
        composite = sitk.CompositeTransform(3)
        for step in reversed(transform.steps or (Affine(),)):  # ITK applies the last one first
            composite.AddTransform(to_sitk_transform(step))
        composite.FlattenTransform()
        return composite
    raise TypeError(f"ITK has no form for {type(transform).__name__}")


def _steps(transform: Any, name: object) -> list[Transform]:
    transform, rank = transform.Downcast(), transform.GetDimension()
    if isinstance(transform, sitk.CompositeTransform):
        parts = [transform.GetNthTransform(i) for i in range(transform.GetNumberOfTransforms())]
        return [step for part in reversed(parts) for step in _steps(part, name)]
    if transform.IsLinear():
        shift = np.array(transform.TransformPoint([0.0] * rank))
        matrix = np.eye(4)
        matrix[:rank, :rank] = (
            np.array([transform.TransformPoint(a) for a in np.eye(rank).tolist()]) - shift
        ).T
        matrix[:rank, 3] = shift
        return [Affine(matrix)]
    fixed = np.array(transform.GetFixedParameters())
    knots = check_grid(name, Grid(fixed[:3], fixed[6:9], fixed[3:6], fixed[9:].reshape(3, 3)))
    return [BSpline(knots, np.stack(np.reshape(transform.GetParameters(), (3, *knots.shape)), -1))]
