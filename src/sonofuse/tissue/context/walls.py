"""The boundary between blood and tissue, where it departs from the image's own.

A wall along the beam returns far less than a wall across it, and no smooth gain can follow that. But it is
still the brightest thing at its depth, where the time-gain compensation is the same for every beam.
The 2D constants were tuned on CAMUS training images. With no labelled 3D echo, volumes get narrow limits.
"""

import numpy as np

from sonofuse.filters.smooth import masked_gaussian
from sonofuse.tissue.context.beams import Beams
from sonofuse.tissue.mixture.levels import Levels

_BRIGHT_REACH, _DARK_REACH = 0.2, 0.125  # of the fan's width, to either side
_BRIGHT_SHARE = 0.65  # where the boundary lies between the darkest and the brightest level in reach
_FAR, _NEAR, _FADE = 1.03, 0.85, 0.6  # it is lower near the probe, where the same reach spans less anatomy
_LIMITS = {2: (-0.25, 1.5), 3: (0.25, 0.5)}  # on a scale with blood at 0 and tissue at 1
_BLACK = 0.4  # of tissue's level: what is darker is never tissue, whatever lies beside it
_EVEN_TISSUE = 0.93  # of the brightest in reach: bright tissue with nothing brighter beside it stays tissue
_WIDER_CONTEXT = {2: 0.7, 3: 0.0}
_UNEVEN = (1.45, 1.9)  # the classes' spread over that of speckle alone: from no shift to the whole


def boundary_shift(
    level: np.ndarray, root_gain: np.ndarray, inside: np.ndarray, beams: Beams, levels: Levels, noise: float
) -> np.ndarray:
    """How far the boundary lies above the midpoint of the two `levels`, at each voxel of the beams' mask.

    `noise` is the relative spread that speckle alone gives a level. Where it explains their spread,
    the smooth gain was enough, and nothing moves.
    """
    valid = beams.along(inside) > 0.5
    fan, gain = beams.along(level), np.maximum(beams.along(root_gain), 1e-3)
    blood, tissue = levels.centres
    middle = (blood + tissue) / 2

    def smooth(values: np.ndarray, sigma: float | tuple[float, ...]) -> np.ndarray:
        return masked_gaussian(np.where(valid, values, 0), valid, sigma)

    def extreme(sign: int, reach: float) -> np.ndarray:
        radii = np.round(reach * np.array(beams.shape) * (0, 1, 1)).astype(int)
        return smooth(sign * _running_max(np.where(valid, sign * streaks, -np.inf), radii), 1)

    streaks = smooth(fan * gain, (2, 0, 0))
    brightest, darkest = extreme(1, _BRIGHT_REACH) / gain, extreme(-1, _DARK_REACH) / gain
    depth = np.linspace(0, 1, len(fan))[:, None, None]
    boundary = (darkest + _BRIGHT_SHARE * (brightest - darkest)) * (
        _FAR + (_NEAR - _FAR) * np.exp(-depth / _FADE)
    )
    boundary = np.minimum(boundary, np.maximum(middle, _EVEN_TISSUE * brightest))
    lowest, highest = blood + (tissue - blood) * np.array(_LIMITS[beams.grid.ndim])
    boundary = np.minimum(np.maximum(boundary, max(lowest, _BLACK * tissue)), highest)
    boundary += _WIDER_CONTEXT[beams.grid.ndim] * (fan - smooth(fan * gain, 3) / gain)

    share = np.interp(_unevenness(fan[valid], middle) / (noise + 1e-3), _UNEVEN, (0, 1))
    return share * beams.back(smooth(boundary - middle, 0.7))


def _unevenness(levels: np.ndarray, middle: float) -> float:
    """The relative spread of levels about their own class, from quartiles so that edges do not count."""
    sides = [side for side in (levels[levels < middle], levels[levels >= middle]) if side.size]
    errors = [abs(side - np.median(side)) / (np.median(side) + 1e-3 * middle) for side in sides]
    return np.median(np.concatenate(errors)) / 0.675 if sides else 0.0


def _running_max(values: np.ndarray, radii: np.ndarray) -> np.ndarray:
    for axis, radius in enumerate(radii):
        lines = np.moveaxis(values, axis, 0)
        highest = lines.copy(order="K")
        for offset in range(1, radius + 1):
            np.maximum(highest[offset:], lines[:-offset], out=highest[offset:])
            np.maximum(highest[:-offset], lines[offset:], out=highest[:-offset])
        values = np.moveaxis(highest, 0, axis)
    return values
