"""An image as the models see it: small, on a common grey scale, and with its field of view."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import masked_gaussian

_HOUNSFIELD_WINDOW = (-250.0, 850.0)  # from fat to contrast: air would otherwise take most of the scale


@dataclass(frozen=True, eq=False)
class Working:
    grey: np.ndarray
    """8-bit. Continued a little past the field of view, so that its rim is no edge."""
    known: np.ndarray
    grid: Grid

    @classmethod
    def of(cls, image: Image, resolution: float) -> Working:
        voxels, grid = shrink(image.volume, image.grid, resolution)
        known = shrink(find_cone(image), image.grid, resolution)[0] > 0.99
        values = voxels[known][::7] if known.any() else voxels
        low, high = np.percentile(values, (0.1, 99.9))
        if low < -400 and high > 100:
            low, high = _HOUNSFIELD_WINDOW
        voxels = np.clip((voxels - np.float32(low)) * np.float32(255 / max(high - low, 1e-12)), 0, 255)
        if not known.all():
            voxels = np.where(known, voxels, masked_gaussian(voxels, known, 1.2))
        return cls((voxels + 0.5).astype(np.uint8), known, grid)

    def on(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """The grey values and the field of view on another grid."""
        return resample(self.grey, self.grid, grid, outside=None), resample(
            self.known, self.grid, grid, nearest=True
        ) > 0
