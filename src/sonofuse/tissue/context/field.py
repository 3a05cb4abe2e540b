"""The prior of blood and tissue: a random field along the beams, which keeps edges.

No one level parts blood from tissue across a real echo: haze fills the near field, and a wall along the beam
returns far less than one across it. So each cell of the fan votes against its own surroundings, and a voxel's
prior is the mean vote of its neighbours, unless it differs from them by more than speckle can.

Reaches are in cells (depth, elevation, azimuth). The constants were tuned on CAMUS training images, some of
them turned so that their walls lie across the beams. With no labelled 3D echo, volumes get narrow limits.
"""

import numpy as np

from sonofuse.filters.field_of_view import dilate
from sonofuse.filters.smooth import masked_gaussian
from sonofuse.tissue.context.beams import Beams
from sonofuse.tissue.context.gain import Levels

_SURROUNDINGS, _CONTRAST_DEPTHS = 5.9, 4.0
_NEIGHBOURS = {2: (5.8, 0, 1.6), 3: (2.2, 0.6, 0.6)}  # a volume has more cells within the same reach
_COUPLING = 8.2  # the log-odds of a unanimous vote
_LEAN = (-0.24, 1.1, -1.75)  # of the boundary, in contrasts: everywhere, with depth, and towards the rim
_SOFTNESS = (0.05, 0.76)  # of a vote: a level, and a share of the contrast
_DARKEST, _BRIGHTEST = 0.1, 0.75  # black never votes for tissue, nor a bright echo for blood
_CLEAR = 0.33  # without haze, so faint an echo is bright
_VOLUME_LIMITS = (0.1, 0.5)  # on a scale with blood at 0 and tissue at 1

_ALONG, _BESIDE = ((7.0, 0.5, 0.5), (4, 0, 0)), ((1.5, 1.0, 1.0), (0, 7, 7))  # a smoothing, and a reach
_OVER_ALONG, _OVER_BLACK, _UNDER_ALONG = 2.1, 4.0, 0.3  # the multiples of a level that speckle cannot reach
_OVER_SPREAD = 4.5  # nor this many of a class's standard deviations
_NEAR_BLACK = 0.05
_STEEPNESS = 25.0  # log-odds for each level beyond them


def tissue_log_odds(
    levels: np.ndarray,
    evidence: np.ndarray,
    fan: np.ndarray,
    valid: np.ndarray,
    classes: Levels,
    black: float,
    beams: Beams,
) -> np.ndarray:
    """At the voxels of the beams' mask, which have these `levels` and already these log-odds as `evidence`.

    No echo at all has the level `black`.
    """
    blood, tissue = classes.centres
    lean: np.ndarray | float = 0
    if beams.grid.ndim == 2:
        depth, angle = np.linspace(-0.5, 0.5, len(fan))[:, None, None], np.linspace(-0.5, 0.5, fan.shape[2])
        lean = _LEAN[0] + _LEAN[1] * depth + _LEAN[2] * (abs(angle) - 0.25)
        lowest, highest = _DARKEST, max(_CLEAR, (blood + tissue) / 2) - _OVER_BLACK * black
    else:
        lowest, highest = (classes.gain + blood + s * (tissue - blood) for s in _VOLUME_LIMITS)
    lowest, highest = np.clip([lowest, highest], _DARKEST, _BRIGHTEST)

    # The boundary follows the local mean and contrast, as in Niblack's threshold.
    surroundings = classes.gain + masked_gaussian(fan - classes.gain, valid, _SURROUNDINGS)
    contrast = _rms_by_depth(fan - surroundings, valid)
    boundary = np.clip(surroundings + lean * contrast, lowest, highest)
    votes = np.tanh((fan - boundary) / (_SOFTNESS[0] + _SOFTNESS[1] * contrast))
    field = _COUPLING * masked_gaussian(votes, valid, _NEIGHBOURS[beams.grid.ndim])

    # A leaflet stands out along its beam, and a weak wall beside a black cavity.
    along = _darkest(fan, valid, *_ALONG)
    along = np.minimum(_OVER_ALONG * along, along + _OVER_SPREAD * classes.spread)
    beside = black + _OVER_BLACK * (_darkest(fan, valid, *_BESIDE) - black - _NEAR_BLACK)
    bright = np.maximum(np.minimum(along, beside), lowest + _NEAR_BLACK)
    dark = _UNDER_ALONG * (masked_gaussian(fan, valid, _ALONG[0]) + _NEAR_BLACK)
    odds = _soft_maximum(evidence + beams.back(field), _STEEPNESS * (levels - beams.back(bright)))
    return -_soft_maximum(-odds, 1.6 * _STEEPNESS * (beams.back(dark) - levels))


def _rms_by_depth(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    squares, counts = (part.sum((1, 2), np.float32, keepdims=True) for part in (values**2 * valid, valid))
    return np.sqrt(masked_gaussian(squares / np.maximum(counts, 1), counts, _CONTRAST_DEPTHS))


def _darkest(
    fan: np.ndarray, valid: np.ndarray, sigma: tuple[float, ...], reach: tuple[int, ...]
) -> np.ndarray:
    negated = np.where(valid, -masked_gaussian(fan, valid, sigma), -1)
    return masked_gaussian(-dilate(negated, reach), valid, (1, 1.5, 1.5))


def _soft_maximum(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`np.logaddexp`, which is several times slower."""
    return np.maximum(first, second) + np.log(1 + np.exp(-np.minimum(abs(first - second), 20)))
