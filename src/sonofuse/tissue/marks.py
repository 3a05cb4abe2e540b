"""Calipers, dotted lines and text that a scanner has drawn over the echo."""

import numpy as np

from sonofuse.filters.graphics import find_lettering, to_unit_range
from sonofuse.filters.morphology import dilate, erode
from sonofuse.filters.smooth import gaussian

_STROKE = 3  # pixels to either side: nothing wider is a mark
_INK = 0.6  # of white
_SHARP = 0.45  # of white: no echo rises so far in one pixel
_OVER_SPECKLE = 4  # median steps between pixels: speckle stays nearer to its mean


def find_marks(picture: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Where a region of a 2D image is drawn on, with a margin for the marks' outlines.

    A mark is bright and thin, and has edges both ways that are sharper than any pulse or beam can give.
    """
    grey, inner = to_unit_range(picture), erode(region, 2)
    if not inner.any():
        return inner
    smooth = gaussian(np.where(inner, grey, 1)[None], 1.0)[0]
    wide = dilate(-dilate(-smooth, _STROKE), _STROKE + 2)  # what is too wide for a stroke, up to its edge
    steps = [abs(np.diff(grey, axis=axis, prepend=grey.take([0], axis))) * inner for axis in (0, 1)]
    grain = float(np.median(steps[0][inner]))
    drawn = grey > np.maximum(_INK, wide + max(_SHARP / 2, _OVER_SPECKLE * grain))
    # Pure white can rise only so far above bright tissue.
    least = np.maximum(np.where(grey == 1, _SHARP / 2, _SHARP), 2 * _OVER_SPECKLE * grain)
    sharp = inner & (dilate(steps[0]) > least) & (dilate(steps[1]) > least)
    marks = drawn & sharp
    for _ in range(2 * _STROKE if marks.any() else 0):
        marks |= dilate(marks) & drawn
    return dilate(marks | (find_lettering(grey) & drawn), 2) & region
