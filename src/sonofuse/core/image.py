"""Voxels on a grid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid


@dataclass(frozen=True, eq=False, repr=False)
class Image:
    """A 2D or 3D image, or a sequence of them whose frames load when asked for."""

    volume: np.ndarray
    """Read-only voxels, always ordered (z, y, x). In a sequence, the first frame."""
    grid: Grid
    field_of_view: np.ndarray | None = None
    """False where a voxel is known to hold no measurement: NaN, colour Doppler, padding."""
    modality: str | None = None
    """`us`, `ct` or `mr`, where the file says so."""
    name: str = "the image"
    """For error messages only: a path can name a patient, so it never enters an output."""
    notes: tuple[str, ...] = ()
    """What the reader assumed or doubts. Free of paths and header text."""
    frames: int = 1
    load_frame: Callable[[int], Image] | None = None

    def __post_init__(self) -> None:
        if self.volume.shape != self.grid.shape:
            raise InputError(f"Voxels of shape {self.volume.shape} do not fit a grid of {self.grid.shape}.")
        object.__setattr__(self, "volume", _read_only(self.volume))
        if self.field_of_view is not None:
            object.__setattr__(self, "field_of_view", _read_only(self.field_of_view))

    @classmethod
    def from_array(cls, array: ArrayLike, spacing: Sequence[float] | float | None = None) -> Image:
        """Wrap an array ordered (y, x) or (z, y, x). The spacing is in mm, x first."""
        voxels = np.asarray(array)
        if voxels.ndim not in (2, 3):
            raise InputError(f"An image has 2 or 3 axes, but this array has shape {voxels.shape}.")
        steps = None if spacing is None else tuple(np.broadcast_to(spacing, voxels.ndim))
        grid = Grid(voxels.shape[::-1], steps)
        return cls(voxels.reshape(grid.shape), grid)

    @property
    def array(self) -> np.ndarray:
        """The voxels, ordered (y, x) for a 2D image and (z, y, x) for a volume."""
        return self.volume[0] if self.grid.ndim == 2 else self.volume

    def frame(self, index: int) -> Image:
        """One frame as a still image, counted from 0."""
        if not 0 <= index < self.frames:
            raise InputError(f"{self.name} has no frame {index}. Choose one from 0 to {self.frames - 1}.")
        return self if self.load_frame is None else self.load_frame(index)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __repr__(self) -> str:
        frames = f", {self.frames} frames" if self.frames > 1 else ""
        return f"Image({self.volume.dtype}, {self.grid}{frames})"


def _read_only(array: np.ndarray) -> np.ndarray:
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
