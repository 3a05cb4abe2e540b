"""Blending echoes that lie in one space."""

from dataclasses import dataclass, field

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import gaussian
from sonofuse.tissue.characterize import characterize

_FEATHER = 4.0  # mm over which an echo fades in from its rim, so that no seam shows
_IN_SHADOW = 0.003  # the weight of a shadow, which counts only where no other echo sees
_QUANTILES = 0.2, 0.9
_LEAST_SHARED = 200  # blocks


@dataclass(eq=False)
class Blend:
    """Running sums on the mosaic's grid, so that memory does not grow with the number of echoes."""

    grid: Grid
    total: np.ndarray = field(init=False)
    tissue: np.ndarray = field(init=False)
    weight: np.ndarray = field(init=False)
    heaviest: np.ndarray = field(init=False)
    clear: np.ndarray = field(init=False)
    """Where an echo sees without a shadow."""
    leading: np.ndarray = field(init=False)
    """The number of the echo that weighs most in each voxel, or 0."""

    def __post_init__(self) -> None:
        self.total, self.tissue, self.weight, self.heaviest = np.zeros((4, *self.grid.shape), np.float32)
        self.clear, self.leading = np.zeros(self.grid.shape, bool), np.zeros(self.grid.shape, np.uint8)

    @property
    def volume(self) -> np.ndarray:
        return self.total / np.maximum(self.weight, np.float32(1e-20))

    @property
    def probability(self) -> np.ndarray:
        """Of tissue. Each echo is mapped along its own beams, which the mosaic no longer has."""
        return np.minimum(self.tissue / np.maximum(self.weight, np.float32(1e-20)), 1)

    def add(self, echo: Image, pose: Affine, number: int) -> tuple[float, float, int]:
        """It gives the gain and the offset that the echo's values took, and how many voxels only it has so far."""
        cone, back = find_cone(echo), pose.inverse()
        # Interpolation within the cone alone keeps its rim from darkening.
        share = resample(cone, echo.grid, self.grid, back)
        tissue = characterize(echo)
        values, probability = (
            resample(volume * cone, echo.grid, self.grid, back) / np.maximum(share, np.float32(0.5))
            for volume in (echo.volume, tissue.probability.volume)
        )
        assert tissue.confidence is not None
        seen, coarse = _trust(echo, cone, tissue.confidence)
        weight = resample(seen + _IN_SHADOW, coarse, self.grid, back, outside=None) * (share > 0.5)
        clear = resample(seen > 0.3, coarse, self.grid, back, nearest=True).view(bool) & (share > 0.5)
        gain, offset = self._levelling(values, clear & self.clear)
        self.clear |= clear
        new = np.count_nonzero((weight > 0) & (self.leading == 0))
        self.total += weight * (np.float32(gain) * values + np.float32(offset))
        self.tissue += weight * probability
        self.weight += weight
        np.putmask(self.leading, weight > self.heaviest, number)
        np.maximum(self.heaviest, weight, out=self.heaviest)
        return gain, offset, int(new)

    def _levelling(self, values: np.ndarray, clear: np.ndarray) -> tuple[float, float]:
        """The line that takes an echo's blood and tissue to the mosaic's, where both see clearly."""
        step = 3 * float(self.grid.step.mean())
        shared = shrink(clear, self.grid, step)[0] > 0.99
        if shared.sum() < _LEAST_SHARED:
            return 1.0, 0.0
        ours, theirs = (
            np.quantile(shrink(volume, self.grid, step)[0][shared], _QUANTILES)
            for volume in (values, self.volume)
        )
        gain = float(np.ptp(theirs) / np.ptp(ours)) if np.ptp(ours) else 1.0
        return gain, float(theirs[0] - gain * ours[0])


def _trust(echo: Image, cone: np.ndarray, confidence: Image) -> tuple[np.ndarray, Grid]:
    """On a coarse grid: how surely sound reached each part, fading towards the rim."""
    step = max(_FEATHER / 2, 2 * echo.grid.step.min())
    (inside, grid), (reached, _) = (shrink(volume, echo.grid, step) for volume in (cone, confidence.volume))
    sigma = _FEATHER / grid.step[::-1]
    # The array's own faces are a rim too, as in a cropped volume.
    depth = gaussian(np.pad(inside, 1), sigma)[1:-1, 1:-1, 1:-1]
    reached = gaussian(reached, sigma / 2) / (gaussian(inside, sigma / 2) + 1e-6)
    return np.clip(2 * depth - 1, 0, 1) * reached, grid
