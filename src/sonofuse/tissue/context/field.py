"""The prior of blood and tissue: a random field along the beams, which keeps edges.

No one level parts blood from tissue across a real echo: haze fills the near field, and a wall along the beam
returns far less than one across it. So each cell of the fan votes against its own surroundings, and a voxel's
prior is the mean vote of its neighbours, unless it differs from them by more than speckle can.

Reaches are in cells (depth, elevation, azimuth). The constants were tuned on CAMUS training images, some of
them turned so that their walls lie across the beams. Those for volumes were tuned on simulated echo.
"""

from dataclasses import dataclass

import numpy as np

from sonofuse.core.parallel import together
from sonofuse.filters.morphology import dilate
from sonofuse.filters.smooth import masked_gaussian
from sonofuse.tissue.context.gain import Levels

_SURROUNDINGS, _CONTRAST_DEPTHS = {2: 7.0, 3: 4.0}, 4.0
_NEIGHBOURS = {2: (5.8, 0, 1.6), 3: (2.2, 0.6, 0.6)}  # a volume has more cells within the same reach
_COUPLING = 7.5  # the log-odds of a unanimous vote
_LEAN = (-0.24, 1.3, -1.85)  # of the boundary, in contrasts: everywhere, with depth, and towards the rim
_SOFTNESS = (0.05, 0.9)  # of a vote: a level, and a share of the contrast
_DARKEST, _BRIGHTEST = 0.1, 0.75  # black never votes for tissue, and so bright an echo is never blood
_CLEAR, _HAZE = 0.38, 4.0  # so faint an echo is bright, unless this multiple of the haze is added
_VOLUME_LIMITS = (0.2, 0.8)  # on a scale with blood at 0 and tissue at 1
_RIDGE_WEIGHT, _RIDGE_GAP = 1.1, (0.07, 0.2)  # so far below a ridge is as good as on it, and says nothing

# Each is a smoothing, and a reach.
_ALONG, _BESIDE = ((7.0, 0.5, 0.5), (4, 0, 0)), ((2.0, 1.4, 1.4), (0, 8, 8))
_RIDGE = (3.0, 0, 0.9), (0, 0, 10)
_OVER_ALONG, _OVER_BLACK, _UNDER_ALONG = 2.0, 4.0, 0.15  # the multiples of a level that speckle cannot reach
_OVER_SPREAD = 2.8  # nor this many of a class's standard deviations
_NEAR_BLACK = 0.05
_STEEPNESS, _WIDE_SPREAD = 1.75, 0.05  # log-odds for each standard deviation beyond them, up to this one


@dataclass(frozen=True, eq=False)
class Field:
    """The levels on a fan of beams, and the cells that are `valid`."""

    ndim: int
    fan: np.ndarray
    valid: np.ndarray
    reached: np.ndarray
    """Those outside any shadow."""
    black: float
    """The level of no echo at all."""

    def prior(self, classes: Levels) -> np.ndarray:
        """On the fan: the log-odds of tissue, and the levels above and below which a voxel overrules them."""
        lean, lowest, highest = self._boundary(classes)
        odds, *bounds = together(
            lambda: self._votes(classes.gain, lean, lowest, highest) + self._ridges(),
            # A leaflet stands out along its beam, and a weak wall beside a black cavity.
            lambda: _OVER_ALONG * self._darkest(self.fan, *_ALONG),
            lambda: (
                classes.gain + self._darkest(self.fan - classes.gain, *_ALONG) + _OVER_SPREAD * classes.spread
            ),
            lambda: self.black + _OVER_BLACK * (self._darkest(self.fan, *_BESIDE) - self.black - _NEAR_BLACK),
        )
        bright = np.min(bounds, axis=0).clip(lowest + _NEAR_BLACK, max(_BRIGHTEST, classes.centres[1]))
        dark = _UNDER_ALONG * (self._smooth(self.fan, _ALONG[0]) + _NEAR_BLACK)
        return np.stack([odds, bright, dark], dtype=np.float32)

    def _boundary(self, classes: Levels) -> tuple[np.ndarray | float, np.ndarray, np.ndarray]:
        """How the boundary between the classes leans, and its lowest and highest level."""
        (blood, tissue), (depths, _, angles) = classes.centres, self.fan.shape
        lean: np.ndarray | float = 0
        if self.ndim == 2:
            depth, angle = np.linspace(-0.5, 0.5, depths)[:, None, None], np.linspace(-0.5, 0.5, angles)
            lean = _LEAN[0] + _LEAN[1] * depth + _LEAN[2] * (abs(angle) - 0.25)
            limits = [_DARKEST, max(_CLEAR, (blood + tissue) / 2) - _HAZE * self.black]
        else:
            limits = [classes.gain + np.float32(blood + share * (tissue - blood)) for share in _VOLUME_LIMITS]
        lowest, highest = np.clip(limits, _DARKEST, _BRIGHTEST)
        return lean, lowest, highest

    def _votes(
        self, gain: np.ndarray, lean: np.ndarray | float, lowest: np.ndarray, highest: np.ndarray
    ) -> np.ndarray:
        """The boundary follows the local mean and contrast, as in Niblack's threshold."""
        surroundings = gain + self._smooth(self.fan - gain, _SURROUNDINGS[self.ndim])
        contrast = _rms_by_depth(self.fan - surroundings, self.valid)
        boundary = np.clip(surroundings + lean * contrast, lowest, highest)
        votes = np.tanh((self.fan - boundary) / (_SOFTNESS[0] + _SOFTNESS[1] * contrast))
        return _COUPLING * self._smooth(votes, _NEIGHBOURS[self.ndim])

    def _ridges(self) -> np.ndarray | float:
        """In a picture, the brightest of the nearby beams is likely a wall, and one far below it a cavity."""
        if self.ndim == 3:
            return 0
        levels = self._smooth(self.fan, _RIDGE[0])
        below = np.maximum(dilate(np.where(self.valid, levels, -1), _RIDGE[1]) - levels, 0)
        return -_RIDGE_WEIGHT * self._smooth(np.log((_RIDGE_GAP[0] + below) / _RIDGE_GAP[1]), 1)

    def _darkest(self, values: np.ndarray, sigma: tuple[float, ...], reach: tuple[int, ...]) -> np.ndarray:
        negated = np.where(self.reached, -self._smooth(values, sigma), -1)
        return self._smooth(-dilate(negated, reach), (1, 1.5, 1.5))

    def _smooth(self, values: np.ndarray, sigma: float | tuple[float, ...]) -> np.ndarray:
        return masked_gaussian(values, self.valid, sigma)


def keep_edges(
    odds: np.ndarray, levels: np.ndarray, bright: np.ndarray, dark: np.ndarray, spread: float
) -> np.ndarray:
    """The log-odds of voxels with these levels, given the three parts of the field's prior there."""
    steepness = _STEEPNESS / min(spread, _WIDE_SPREAD)
    odds = _soft_maximum(odds, steepness * (levels - bright))
    return -_soft_maximum(-odds, 1.6 * steepness * (dark - levels))


def _rms_by_depth(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    squares, counts = (part.sum((1, 2), np.float32, keepdims=True) for part in (values**2 * valid, valid))
    return np.sqrt(masked_gaussian(squares / np.maximum(counts, 1), counts, _CONTRAST_DEPTHS))


def _soft_maximum(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`np.logaddexp`, which is several times slower."""
    return np.maximum(first, second) + np.log(1 + np.exp(-np.minimum(abs(first - second), 20)))
