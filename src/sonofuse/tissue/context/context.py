"""What each voxel's surroundings say: the gain there, how bright they are, and whether sound reached them.

All three vary slowly, so they are worked out on a coarse grid. Lengths are shares of the cone's own size,
which serves images with and without a spacing.
"""

from dataclasses import dataclass

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.filters.apex import find_apex
from sonofuse.filters.field_of_view import erode
from sonofuse.filters.resample import shrink
from sonofuse.filters.smooth import gaussian, masked_gaussian
from sonofuse.tissue.context.beams import Beams
from sonofuse.tissue.context.gain import Polynomials
from sonofuse.tissue.context.walls import boundary_shift
from sonofuse.tissue.mixture.levels import Levels

_STEP = {2: 0.007, 3: 0.014}
_NEIGHBOURHOOD = {2: 0.02, 3: 0.012}  # a volume has more voxels within the same reach
_FITTED_VOXELS = 20_000
NO_ECHO_BEYOND = 0.4
"""The confidence of what looks like blood, if nothing further along its beam shows that sound passed."""


@dataclass(frozen=True, eq=False)
class Context:
    """Volumes on a coarse grid, each of whose voxels is `factors` (x, y, z) voxels of the image."""

    factors: np.ndarray
    mean: np.ndarray
    """The local mean, in grey levels."""
    gain: np.ndarray
    level: np.ndarray
    """The level after correction for gain, to be compared with `levels`."""
    confidence: np.ndarray
    core: np.ndarray
    """Away from the cone's rim, whose voxels are mixed with the blank around it."""
    levels: Levels


def find_context(
    volume: np.ndarray, grid: Grid, cone: np.ndarray, region: np.ndarray, classes: int | Levels
) -> Context:
    """The context in `region`, a part of the cone. Given a number of classes, it fits their levels too."""
    size = (np.count_nonzero(cone) * grid.step[: grid.ndim].prod()) ** (1 / grid.ndim)
    fill, coarse = shrink(region, grid, _STEP[grid.ndim] * size)
    total, _ = shrink(volume * region, grid, _STEP[grid.ndim] * size)
    inside, core = fill > 0, erode(fill > 0.99)
    core = core if core.sum() > 0.3 * inside.sum() else inside
    sigma = np.maximum(_NEIGHBOURHOOD[grid.ndim] * size, 0.8 * grid.step) / coarse.step
    trust = np.where(core, np.float32(1), np.float32(1e-3))
    mean = gaussian(total * trust, sigma[::-1]) / np.maximum(gaussian(fill * trust, sigma[::-1]), 1e-9)
    seen = np.sqrt(np.maximum(mean, 0))

    beams = Beams.through(inside, coarse, *find_apex(cone, grid))
    basis = Polynomials(coarse, core, _FITTED_VOXELS)
    gain = basis.from_slopes(seen, sigma)
    fitted = np.ones(len(basis.voxels), bool)
    for _ in range(2):  # the second time without the shadows
        gain, levels = basis.from_classes(seen, gain, fitted, classes)
        root_gain = basis.volume(gain)
        level = seen / root_gain
        confidence = _confidence(level, inside, core, beams, levels)
        if (clear := confidence.flat[basis.voxels] > NO_ECHO_BEYOND / 2).mean() > 0.98 or clear.mean() < 0.2:
            break
        fitted = clear
    if len(levels.centres) == 2:
        # The smoothest quarter of the image shows speckle alone. The factor is that of uniform speckle.
        ripple = seen.flat[basis.voxels] / (
            masked_gaussian(seen, inside, sigma[::-1]).flat[basis.voxels] + 1e-9
        )
        noise = 8 * np.quantile(abs(ripple - 1), 0.25)
        level[beams.mask] -= boundary_shift(level, root_gain, inside, beams, levels, noise)
    factors = np.round(coarse.step / grid.step)
    return Context(factors, mean, root_gain**2, level, confidence, core, levels)


def _confidence(
    level: np.ndarray, inside: np.ndarray, core: np.ndarray, beams: Beams, levels: Levels
) -> np.ndarray:
    """1 where an echo lies at or beyond a voxel on its beam, and down to 0 where all is darker than blood."""
    confidence = np.ones(level.shape, np.float32)
    if not beams.known or len(levels.centres) < 2:
        return confidence
    fan = beams.along(level) * (beams.along(inside) > 0.5)
    beyond = np.maximum.accumulate(fan[::-1])[::-1]
    dark, bright = levels.centres[:2]
    cavities = (beams.along(core) > 0.5) & (fan < (dark + bright) / 2) & (beyond > (dark + bright) / 2)
    blood = min(np.median(fan[cavities]), dark + 0.1 * (bright - dark)) if cavities.any() else dark
    blood = max(blood, 0.3 * bright)
    knots = 0.65 * blood, 0.85 * blood, blood + 0.1 * (bright - blood), blood + 0.4 * (bright - blood)
    strongest = np.maximum(beams.back(beyond), level[beams.mask])
    confidence[beams.mask] = np.interp(strongest, knots, (0, NO_ECHO_BEYOND, NO_ECHO_BEYOND, 1))
    return confidence
