"""Whether sound reached a place."""

import numpy as np

from sonofuse.filters.smooth import masked_gaussian
from sonofuse.tissue.context.gain import Levels

NO_ECHO_BEYOND = 0.4
"""The confidence of what looks like blood, if nothing further along its beam shows that sound passed."""
_KNOTS = (-0.7, -0.4, 0.1, 0.4)  # on a scale with blood at 0 and tissue at 1
SILENCE = np.array([0.04, 0.08])
"""Of tissue's amplitude: so weak an echo is a shadow, even where blood is as dark."""


def strongest_beyond(fan: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The highest level at or beyond each cell of a beam."""
    return np.maximum.accumulate(np.where(valid, fan, 0)[::-1])[::-1]


def beam_confidence(fan: np.ndarray, valid: np.ndarray, levels: Levels, silence: np.ndarray) -> np.ndarray:
    """1 where an echo lies at or beyond a cell, and down to 0 where all is darker than blood.

    `silence` has the levels of `SILENCE`.
    """
    # Weak gain may excuse a dark place, but strong gain makes no shadow of a bright one.
    beyond = strongest_beyond(fan - np.minimum(levels.gain, 0), valid)
    blood, tissue = levels.centres[:2]
    graded = np.interp(
        beyond, blood + (tissue - blood) * np.array(_KNOTS), (0, NO_ECHO_BEYOND, NO_ECHO_BEYOND, 1)
    )
    return masked_gaussian(graded * np.interp(strongest_beyond(fan, valid), silence, (0, 1)), valid, 0.5)
