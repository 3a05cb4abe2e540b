"""Reading, writing and converting images, points and meshes."""

import os
from dataclasses import replace
from typing import Any

lazy from meshio import Mesh

from sonofuse.core.image import Image
from sonofuse.core.points import PointSet
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.formats import PICTURES, check_writable
from sonofuse.io.images import Choice, ImageSource, Spacing, is_squared_off, read_image, write_image
from sonofuse.io.meshes import MESHES, is_mesh, read_mesh, write_mesh
from sonofuse.io.outputs import check_file
from sonofuse.io.points import holds_points, read_points, write_points
from sonofuse.io.reading import FilePath, has_suffix


def read(
    source: ImageSource,
    *,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
) -> Image | Any:
    """Read an image; or, where the file's name says so, points or a mesh.

    Parameters
    ----------
    source : path, array, Image, or an image of SimpleITK, nibabel or pydicom
        An image file or a video; or a folder, which may be zipped, of DICOM files, numbered pictures or masks.

        An array is ordered (y, x) or (z, y, x), or is a colour picture of shape (rows, columns, 3).
        A list of pydicom datasets is read as a folder of them is.
    series : int or str, optional
        In a DICOM folder, the series' number or description. `sonofuse info` lists them.
    phase : int or str, optional
        The one cardiac phase or frame to read, counted from 0, or a percentage such as 75%.

        Without it the result is a sequence, whose frames load when asked for.
    spacing : float or sequence of float, optional
        Voxel spacing in mm, in place of the file's: one number, or one for each axis, x first.
    third_axis : {"space", "time"}, optional
        Whether a stack of planes is a volume (space) or a clip (time), in place of what the file says or its
        planes suggest. Three spacings mean a volume too.

    Returns
    -------
    Image, PointSet or meshio.Mesh
        In LPS millimetres, whatever the file uses. Type checkers take it for an `Image`.

    Raises
    ------
    InputError
        If the source is missing, damaged, too large or ambiguous.

    Examples
    --------
    >>> sf.read("demo/mr.nii.gz").grid.ndim
    3
    >>> sf.read(np.zeros((30, 40)), spacing=0.5)
    Image(float64, Grid(40×30, 0.5×0.5 mm))
    """
    if isinstance(source, str | os.PathLike):
        if holds_points(source):
            return read_points(source)
        if is_mesh(source):
            return read_mesh(source)
    return read_image(source, series=series, phase=phase, spacing=spacing, third_axis=third_axis)


def write(thing: ImageSource | PointSet | Mesh, path: FilePath) -> None:
    """Write an image, points or a mesh, whole or not at all.

    Parameters
    ----------
    thing : Image, PointSet, meshio.Mesh, or any image that `read` takes
        An image keeps its geometry and all its frames.
    path : path
        Its ending says the format. A file of that name is replaced.

    Raises
    ------
    InputError
        If the format cannot hold the thing, or the thing was read or made from that very file.

    Examples
    --------
    >>> sf.write(sf.read("demo/mr.nii.gz"), "mr.nrrd")
    """
    if isinstance(thing, PointSet):
        write_points(thing, path)
    elif hasattr(thing, "cells"):
        write_mesh(thing, path)
    else:
        write_image(thing, path)


def convert(
    source: ImageSource,
    out: FilePath,
    *,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
) -> Image | Any:
    """Write an image in another format, with its geometry and all its frames.

    Parameters
    ----------
    source : path, or any image that `read` takes
        An image file or a folder of DICOM files. Points and meshes convert too.
    out : path
        The file to write, such as echo.nii.gz or echo.seq.nrrd.
    series, phase, spacing, third_axis : optional
        As for `read`.

    Returns
    -------
    Image, PointSet or meshio.Mesh
        What was written.

    Raises
    ------
    InputError
        If the source cannot be read, the format cannot hold it, or the output would replace one of its files.

    Examples
    --------
    >>> sf.convert("demo/echo.nii.gz", "echo.mha").frames
    1
    """
    check_file(out, source)
    if not holds_points(out) and not has_suffix(out, *MESHES):
        check_writable(out)
    thing = read(source, series=series, phase=phase, spacing=spacing, third_axis=third_axis)
    write(thing, out)
    if has_suffix(out, *PICTURES) and thing.grid.spacing:
        return replace(thing, notes=(*thing.notes, "A picture does not keep an image's position in space."))
    if isinstance(thing, Image) and is_squared_off(thing.grid, out):
        note = (
            "Viewers misplace a sheared NIfTI, so it is resampled on a square grid. .nrrd keeps the voxels."
        )
        return replace(thing, notes=(*thing.notes, note))
    return thing
