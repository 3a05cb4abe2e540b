"""Which reader or writer a file belongs to. Each is imported when it is needed, as their libraries load slowly."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sonofuse.core.colour import is_colour_picture
from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.io.annotations import Annotations
from sonofuse.io.archives import open_zip
from sonofuse.io.dicom import files as dicom
from sonofuse.io.folders import PICTURES, image_files, open_files
from sonofuse.io.proxy import ImageProxy, check_grid
from sonofuse.io.reading import FilePath, existing_file, has_suffix, parsing
from sonofuse.io.video import VIDEOS, open_video
lazy from sonofuse.io.itk import open_itk, open_sitk, write_itk
lazy from sonofuse.io.metaimage import open_metaimage, write_metaimage
lazy from sonofuse.io.nifti import open_nibabel, open_nifti, write_nifti
lazy from sonofuse.io.nrrd import open_nrrd, write_nrrd
lazy from sonofuse.io.pictures import as_imagej_has_it, open_picture

NIFTI, _NRRD, _METAIMAGE = (".nii", ".nii.gz"), (".nrrd", ".nhdr"), (".mha", ".mhd")
_ITK_VOLUMES = (".vtk", ".gipl", ".gipl.gz", ".hdr", ".img", ".img.gz", ".mnc", ".h5", ".hdf5", ".mrc")
_ARRAYS = (
    "In Python, load the array with scipy.io.loadmat or numpy.load and give it to sonofuse.read(array, spacing=...). "
    "Or save it as .npy, or from MATLAB with niftiwrite."
)


def name_of(source: object) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the image"


def open_image(source: Any, series: int | str | None = None) -> ImageProxy:
    """The checked header of a file, a folder, an array, or another library's image."""
    name = name_of(source)
    with parsing(name, "an image"), np.errstate(all="ignore"):
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            proxy = _open_folder(path, series) if path.is_dir() else _open_file(existing_file(path), series)
        elif hasattr(source, "dataobj"):
            proxy = open_nibabel(source, name)
        elif hasattr(source, "GetPixelID"):
            proxy = open_sitk(source, name)
        elif datasets := _datasets(source):
            proxy = dicom.open_datasets(datasets, series)
        else:
            proxy = _open_array(np.array(source))
        check_grid(name, proxy.grid, proxy.frames)
    return proxy


def names_an_image(path: FilePath) -> bool:
    return has_suffix(path, *PICTURES, *_ITK_VOLUMES, *NIFTI, *_NRRD, *_METAIMAGE)


def check_writable(path: FilePath) -> None:
    if not names_an_image(path):
        raise InputError(path, "is not a name for an image", "End it with .nii.gz, .nrrd, .mha or .png.")


def write_volumes(
    path: Path,
    grid: Grid,
    volumes: Iterator[np.ndarray],
    count: int,
    about: Annotations,
    vector: bool = False,
) -> None:
    """The frames of an image, or the components of a vector field, in the format that the name says."""
    check_writable(path)
    if has_suffix(path, *NIFTI):
        write_nifti(path, grid, volumes, count, vector, about)
    elif has_suffix(path, *_NRRD):
        write_nrrd(path, grid, volumes, count, vector, about)
    elif has_suffix(path, *_METAIMAGE):
        write_metaimage(path, grid, volumes, count, vector, about)
    elif count > 1:
        raise _cannot_hold(path, "a vector field" if vector else f"{count} frames (--phase picks one)")
    else:
        _write_by_itk(path, grid, next(volumes))


def _write_by_itk(path: Path, grid: Grid, volume: np.ndarray) -> None:
    is_picture = has_suffix(path, *PICTURES)
    if is_picture and not has_suffix(path, ".tif", ".tiff"):
        if grid.ndim == 3:
            raise _cannot_hold(path, "a volume")
        small = volume.astype(np.uint16 if has_suffix(path, ".png") and volume.max() > 255 else np.uint8)
        if not np.array_equal(small, volume):
            raise _cannot_hold(path, "fractional, negative or large values")
        volume = small
    try:
        write_itk(path, Grid(grid.size, grid.spacing and grid.spacing[:2]) if is_picture else grid, volume)
        written = open_image(path).grid  # ITK drops geometry, and bytes on a full disk, without a word
    except (RuntimeError, InputError) as error:
        raise _cannot_hold(path, f"{volume.dtype} voxels, or the disk is full") from error
    if not is_picture and (grid.spacing is None or not written.matches(grid)):
        raise _cannot_hold(path, "this image's geometry")


def _cannot_hold(path: Path, what: str) -> InputError:
    return InputError(path.name, "cannot hold {}", "Write .nii.gz or .nrrd instead.", what)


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


def _open_npy(path: Path) -> ImageProxy:
    """With four axes, the first is time."""
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    frames = array if array.ndim == 4 else array[None]
    first = _open_array(frames[0])
    return replace(
        first,
        read=lambda index: _open_array(np.array(frames[index])).read(0),
        frames=len(frames),
        is_silent=array.ndim == 3,
    )


def _open_folder(folder: Path, series: int | str | None, is_unpacked: bool = False) -> ImageProxy:
    if paths := dicom.dicom_files(folder):
        return dicom.open_files(folder, paths, series)
    if not (paths := image_files(folder)):
        raise InputError(folder, "holds no DICOM image", "Name an image file, or a folder of DICOM images.")
    return open_image(paths[0]) if is_unpacked and len(paths) == 1 else open_files(folder, paths, open_image)


def _open_file(path: Path, series: int | str | None) -> ImageProxy:
    if has_suffix(path, ".zip"):
        return open_zip(path, lambda folder: _open_folder(folder, series, is_unpacked=True))
    proxy = _open_by_name(path)
    if proxy is None and dicom.is_dicom(path):
        return dicom.open_file(path, series)
    if proxy is None:
        proxy = open_itk(path)
    if has_suffix(path, ".tif", ".tiff"):
        proxy = as_imagej_has_it(path, proxy)
    unused = ("The file holds one image and no series, so --series is not used.",) * (series is not None)
    return replace(proxy, notes=proxy.notes + unused)


def _open_by_name(path: Path) -> ImageProxy | None:
    if has_suffix(path, *NIFTI):
        return open_nifti(path)
    if has_suffix(path, *_NRRD):
        return open_nrrd(path)
    if has_suffix(path, *_METAIMAGE):
        return open_metaimage(path)
    if has_suffix(path, ".png", ".jpg", ".jpeg", ".bmp") and not dicom.is_dicom(path):
        return open_picture(path)
    if has_suffix(path, ".mat", ".npz"):
        raise InputError(path, "is a MATLAB or NumPy archive of arrays, which is not read", _ARRAYS)
    return (
        _open_npy(path)
        if has_suffix(path, ".npy")
        else open_video(path, path)
        if has_suffix(path, *VIDEOS)
        else None
    )
