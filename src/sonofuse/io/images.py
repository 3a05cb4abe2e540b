"""Images from any file or library, and back to files."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.io import nifti
from sonofuse.io.outputs import staged_file
from sonofuse.io.reading import FilePath, existing_file, has_suffix, parsing
from sonofuse.io.stored import Stored, check_grid

if TYPE_CHECKING:
    import SimpleITK
    from nibabel.spatialimages import SpatialImage

ImageSource: TypeAlias = "FilePath | Image | np.ndarray | SimpleITK.Image | SpatialImage"
Choice: TypeAlias = int | str | None
Spacing: TypeAlias = float | Sequence[float] | str | None


def read_image(
    source: ImageSource, *, series: Choice = None, phase: Choice = None, spacing: Spacing = None
) -> Image:
    if isinstance(source, Image):
        image = source
    else:
        name = str(source) if isinstance(source, str | os.PathLike) else "the image"
        with parsing(name, "an image"):
            if isinstance(source, str | os.PathLike):
                path = existing_file(source)
                if has_suffix(path, *nifti.SUFFIXES):
                    stored = nifti.open_nifti(path)
                else:
                    from sonofuse.io.itk import open_itk

                    stored = open_itk(path)
            elif hasattr(source, "dataobj"):
                stored = nifti.open_nibabel(source, name)
            elif hasattr(source, "GetPixelID"):
                from sonofuse.io.itk import open_sitk

                stored = open_sitk(source, name)
            else:
                plain = Image.from_array(source)
                stored = Stored(plain.grid, lambda _: plain.volume)
            check_grid(name, stored.grid, stored.frames)

            def frame(index: int) -> Image:
                voxels = stored.read(index)
                voxels = voxels.astype(voxels.dtype.newbyteorder("="), copy=False)
                known = np.isfinite(voxels)
                if known.all():
                    return Image(voxels, stored.grid, name=name)
                return Image(np.where(known, voxels, 0), stored.grid, known, name=name)

            image = replace(frame(0), frames=stored.frames, load_frame=frame if stored.frames > 1 else None)
    if phase is not None:
        image = image.frame(int(phase))
    if spacing is not None:
        steps = [float(s) for s in re.split("[ ,]+", spacing)] if isinstance(spacing, str) else spacing
        image = replace(
            image, grid=replace(image.grid, spacing=tuple(np.broadcast_to(steps, image.grid.ndim)))
        )
    return image


def read_labels(source: ImageSource, grid: Grid | None = None) -> Image:
    image = read_image(source)
    volume = image.volume if image.volume.dtype.kind in "iu" else image.volume.astype(np.int32)
    if grid is not None and not grid.matches(image.grid):
        from sonofuse.filters.resample import resample

        volume = resample(volume, image.grid, grid, nearest=True)
    return Image(volume, grid or image.grid, name=image.name)


def require_contrast(image: Image) -> None:
    """Refuse an image that shows nothing."""
    values = image.volume if image.field_of_view is None else image.volume[image.field_of_view]
    if not values.size or values.min() == values.max():
        raise InputError(f"{image.name} is constant: every voxel has the same value. Check the export.")


def write_image(image: Image, path: FilePath) -> None:
    with staged_file(path) as staged:
        volumes = (image.frame(i).volume for i in range(image.frames))
        volumes = (v.view(np.uint8) if v.dtype == bool else v for v in volumes)
        if has_suffix(path, *nifti.SUFFIXES):
            nifti.write_nifti(staged, image.grid, volumes, image.frames)
        else:
            from sonofuse.io.itk import write_itk

            write_itk(Path(staged), image.grid, next(volumes))


def write_vectors(field: np.ndarray, grid: Grid, path: FilePath) -> None:
    with staged_file(path) as staged:
        nifti.write_nifti(staged, grid, iter(field), 3, vector=True)
