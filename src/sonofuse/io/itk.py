"""Images in SimpleITK's memory, and the formats that only ITK reads and writes."""

from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from sonofuse.core.grid import Grid
from sonofuse.io.stored import Stored, check_grid, is_flat


def open_itk(path: Path) -> Stored:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_grid(path, _grid(reader))
    return open_sitk(reader.Execute(), str(path))


def open_sitk(image: Any, name: str) -> Stored:
    grid = _grid(image)
    frames = image.GetSize()[3] if image.GetDimension() > 3 else 1
    voxels = sitk.GetArrayFromImage(image).reshape(frames, *grid.shape, -1)
    return Stored(
        grid, lambda frame: voxels[frame] if voxels.shape[-1] > 1 else voxels[frame, ..., 0], frames
    )


def to_sitk(volume: np.ndarray, grid: Grid) -> Any:
    rank = 2 if is_flat(grid) else 3
    image = sitk.GetImageFromArray(volume[0] if rank == 2 else volume, isVector=volume.ndim == 4)
    image.SetSpacing(grid.step[:rank].tolist())
    image.SetOrigin(grid.origin[:rank].tolist())
    image.SetDirection(grid.direction[:rank, :rank].ravel().tolist())
    return image


def write_itk(path: Path, grid: Grid, volume: np.ndarray) -> None:
    sitk.WriteImage(to_sitk(volume, grid), str(path), useCompression=True)


def _grid(header: Any) -> Grid:
    rank = header.GetDimension()
    direction = np.reshape(header.GetDirection(), (rank, rank))[:3, :3]
    return Grid(header.GetSize()[:3], header.GetSpacing()[:3], header.GetOrigin()[:3], direction)


def quiet() -> Any:
    import contextlib

    return contextlib.nullcontext()
