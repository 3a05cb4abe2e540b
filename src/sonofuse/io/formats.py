"""Which reader or writer a file belongs to."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.core.colour import is_colour_picture
from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.io.dicom import files as dicom
from sonofuse.io.metaimage import open_metaimage, write_metaimage
from sonofuse.io.nifti import open_nibabel, open_nifti, write_nifti
from sonofuse.io.nrrd import open_nrrd, write_nrrd
from sonofuse.io.proxy import ImageProxy, check_grid
from sonofuse.io.reading import FilePath, existing_file, has_suffix, parsing

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
"""Formats that cannot say where an image lies."""
_WRITERS = {
    (".nii", ".nii.gz"): write_nifti,
    (".nrrd", ".nhdr"): write_nrrd,
    (".mha", ".mhd"): write_metaimage,
}
_ITK_VOLUMES = (".vtk", ".gipl", ".gipl.gz", ".hdr", ".img", ".img.gz", ".mnc", ".h5", ".hdf5", ".mrc")


def name_of(source: object) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the image"


def open_image(source: Any, series: int | str | None = None) -> ImageProxy:
    """The checked header of a file, a folder, an array, or another library's image."""
    name = name_of(source)
    with parsing(name, "an image"), np.errstate(all="ignore"):
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            proxy = dicom.open_folder(path, series) if path.is_dir() else _open_file(existing_file(path))
        elif hasattr(source, "dataobj"):
            proxy = open_nibabel(source, name)
        elif hasattr(source, "GetPixelID"):
            from sonofuse.io.itk import open_sitk

            proxy = open_sitk(source, name)
        elif datasets := _datasets(source):
            proxy = dicom.open_datasets(datasets, series)
        else:
            proxy = _open_array(np.array(source))
        check_grid(name, proxy.grid, proxy.frames)
    return proxy


def names_an_image(path: FilePath) -> bool:
    return has_suffix(path, *PICTURES, *_ITK_VOLUMES, *(suffix for group in _WRITERS for suffix in group))


def check_writable(path: FilePath) -> None:
    if not names_an_image(path):
        raise InputError(path, "is not a name for an image", "End it with .nii.gz, .nrrd, .mha or .png.")


def write_volumes(
    path: Path, grid: Grid, volumes: Iterator[np.ndarray], count: int, vector: bool = False
) -> None:
    """The frames of an image, or the components of a vector field, in the format that the name says."""
    check_writable(path)
    for suffixes, write in _WRITERS.items():
        if has_suffix(path, *suffixes):
            write(path, grid, volumes, count, vector)
            return
    from sonofuse.io.itk import write_itk

    def cannot_hold(what: str) -> InputError:
        return InputError(path.name, "cannot hold {}", "Write .nii.gz or .nrrd instead.", what)

    volume, is_picture = next(volumes), has_suffix(path, *PICTURES)
    if count > 1:
        raise cannot_hold("a vector field" if vector else f"{count} frames (--phase picks one)")
    if is_picture and not has_suffix(path, ".tif", ".tiff"):
        if grid.ndim == 3:
            raise cannot_hold("a volume")
        small = volume.astype(np.uint16 if has_suffix(path, ".png") and volume.max() > 255 else np.uint8)
        if not np.array_equal(small, volume):
            raise cannot_hold("fractional, negative or large values")
        volume = small
    try:
        write_itk(path, Grid(grid.size, grid.spacing and grid.spacing[:2]) if is_picture else grid, volume)
        written = open_image(path).grid  # ITK drops geometry, and bytes on a full disk, without a word
    except (RuntimeError, InputError) as error:
        raise cannot_hold(f"{volume.dtype} voxels, or the disk is full") from error
    if not is_picture and (grid.spacing is None or not written.matches(grid)):
        raise cannot_hold("this image's geometry")


def _datasets(source: Any) -> list[Any]:
    """pydicom's datasets, if the source is one or a list of them."""
    parts = list(source) if isinstance(source, list | tuple) else [source]
    return parts if all(hasattr(part, "save_as") for part in parts) else []


def _open_array(array: np.ndarray) -> ImageProxy:
    if is_colour_picture(array.shape):
        return ImageProxy(Grid(array.shape[1::-1]), lambda _: array[None])
    if array.ndim not in (2, 3):
        remedy = "An image has 2 or 3 axes. For a sequence, use Image.from_array(array, frames=True)."
        raise InputError(None, "The array has shape {}", remedy, array.shape)
    grid = Grid(array.shape[::-1])
    return ImageProxy(grid, lambda _: array.reshape(grid.shape))


def _open_file(path: Path) -> ImageProxy:
    proxy = None
    if has_suffix(path, ".nii", ".nii.gz"):
        proxy = open_nifti(path)
    elif has_suffix(path, ".nrrd", ".nhdr"):
        proxy = open_nrrd(path)
    elif has_suffix(path, ".mha", ".mhd"):
        proxy = open_metaimage(path)
    elif dicom.is_dicom(path):
        proxy = dicom.open_file(path)
    elif has_suffix(path, ".png", ".jpg", ".jpeg", ".bmp"):
        from sonofuse.io.pictures import open_picture

        proxy = open_picture(path)
    if proxy is None:
        from sonofuse.io.itk import open_itk

        proxy = open_itk(path)
    return proxy
