"""An image as the models see it: small, on a common grey scale, and with its field of view."""

from dataclasses import dataclass

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import gaussian, masked_gaussian

_COHERENT = 0.2  # the correlation of neighbouring voxels below which an image is noise
_HOUNSFIELD_WINDOW = (-250.0, 850.0)  # from fat to contrast: air would otherwise take most of the scale


@dataclass(frozen=True, eq=False)
class Preprocessed:
    grey: np.ndarray
    """8-bit. Continued a little past the field of view, so that its rim is no edge."""
    known: np.ndarray
    grid: Grid

    @classmethod
    def from_image(cls, image: Image, resolution: float) -> Preprocessed:
        voxels, grid = shrink(image.volume, image.grid, resolution)
        # The voxels of the rim are partly blank, and are left out too.
        known = gaussian(find_cone(Image(voxels, grid)), 0.6 * resolution / grid.step[::-1]) > 0.9
        if image.field_of_view is not None:  # a stray NaN spoils no block
            known &= shrink(image.field_of_view, image.grid, resolution)[0] > 0.7
        values = voxels[known][::7] if known.any() else voxels
        low, bright, high = np.percentile(values, (0.1, 98, 99.9))
        if low < -400 and high > 100:
            low, high = _HOUNSFIELD_WINDOW
        elif bright > low:
            high = min(high, 2 * bright - low)  # an artefact must not take the scale for itself
        voxels = np.clip((voxels - np.float32(low)) * np.float32(255 / max(high - low, 1e-12)), 0, 255)
        if not known.all():
            voxels = np.where(known, voxels, masked_gaussian(voxels, known, 1.2))
        return cls((voxels + 0.5).astype(np.uint8), known, grid)

    def confidence_ceiling(self) -> float:
        """A model can find a small heart in any noise, so noise caps how sure it may be."""
        return 60 * (self._coherence() - _COHERENT)

    def _coherence(self) -> float:
        """The correlation of neighbouring voxels along the finest axis: near 1 in anatomy, and 0 in noise."""
        axis = 2 - int(self.grid.step[: self.grid.ndim].argmin())
        grey, known = (np.moveaxis(volume, axis, 2)[::4, ::4] for volume in (self.grey, self.known))
        both = known[..., 1:] & known[..., :-1]
        one, other = grey[..., 1:][both].astype(float), grey[..., :-1][both]
        return 1 - float(((one - other) ** 2).mean() / (2 * one.var() + 1e-9)) if both.any() else 0.0

    def on(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """The grey values and the field of view on another grid."""
        return resample(self.grey, self.grid, grid, outside=None), resample(
            self.known, self.grid, grid, nearest=True
        ) > 0


def require_fit(image: Image, ndim: int, size: float | None) -> None:
    """Say why a model does not apply to an image. `size` is its organ's, if it cares about scale."""
    if image.grid.ndim != ndim:
        raise InputError(
            image.name,
            f"is {image.grid.ndim:d}D, but the model is for {ndim:d}D images",
            "Choose or train a model for this kind of image.",
        )
    if size is None:
        return
    if image.grid.spacing is None:
        raise InputError(image.name, "has no spacing, which the model needs", "Give it with --spacing.")
    extent = (image.grid.step * image.grid.size)[:ndim] / size
    if extent.prod() > 5000 or extent.max() < 0.2:
        raise InputError(
            image.name,
            f"is {{}} across, and the model's organ about {size:.3g}",
            "Correct the spacing with --spacing, or use no model.",
            "×".join(f"{side * size:.3g}" for side in extent),
        )
