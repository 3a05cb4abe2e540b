"""Telling what a scanner draws on its screen from the speckle that it measures.

Banners, panels and the surround are plain along rows or columns, but for the noise of a video capture.
Lettering is a low band of upright strokes that stop together. Speckle is neither.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sonofuse.core.parallel import inline, kernel

_RUN = 8  # samples in a straight run, each the mean of a few pixels
_TILE = 8  # samples along a tile's side
_SAME = 1.35  # noise is as rough everywhere: its 70th percentile is below this many medians
_STEADY = 3.5  # mean over SD, which is 1.9 in fully developed speckle
_GRAIN, _PEAKS = 3, 0.01  # among samples this many pixels apart, at least this share of speckle are peaks

_SCALES = 4  # octaves: large lettering is read in a smaller picture
_CELL, _SMALL_CELL = 10, 7  # pixels, about one letter
_WORD = 5  # cells
_LOWEST, _TALLEST = 3, 16  # rows in a line
_FAINTEST = 0.02  # stroke energy, where a step from black to white has 2
_UPRIGHT = 0.07  # the least share of a line's edges that are strokes
_EVEN = 0.25  # no row of a line has less than this share of its mean strokes
_CLEAN = 8  # a gap this many times quieter than the rows beyond it lies between two lines
_STANDS_OUT = 1.85  # a line's strokes over those above and below it
_STANDS_FAR_OUT = 3.0  # for small print and sideways text, which speckle imitates more easily


def to_unit_range(pixels: np.ndarray) -> np.ndarray:
    """Float32 grey levels from 0 to 1, with 0 for what is no number."""
    grey = pixels.astype(np.float32, order="C")
    if pixels.dtype.kind == "f" and not (finite := np.isfinite(grey)).all():
        grey[~finite] = grey[finite].min() if finite.any() else 0
    grey -= grey.min()
    grey /= grey.max() or 1
    return grey


def roughness(grey: np.ndarray) -> np.ndarray:
    """The RMS departure from a ramp, on the plainest upright or level run through each pixel of a picture."""
    pixels = int(np.clip(min(grey.shape) // 80, 2, 8))
    return np.minimum(_column_roughness(grey, pixels), _column_roughness(grey.T.copy(), pixels).T)


def peak_roughness(rough: np.ndarray) -> float:
    """The roughness that most of the roughest tile has. A tile is too large for a letter or an edge to fill."""
    step = max(min(rough.shape) // 64, 3)
    sample = rough[::step, ::step]
    if min(sample.shape) < _TILE:
        return 0.0
    tiles = sliding_window_view(sample, (_TILE, _TILE))[:: _TILE // 2, :: _TILE // 2].reshape(-1, _TILE**2)
    return float(np.sort(tiles)[:, _TILE**2 // 3].max())


def capture_noise(pixels: np.ndarray, rough: np.ndarray, most: float, *, screen: bool) -> float:
    """The roughness of a picture's noisiest margin, among those below `most`.

    Unless the picture is known to be a `screen`, the margin must also be too steady to be dark speckle.
    """
    width, noise = max(min(rough.shape) // 40, 1), 0.0
    for margin in np.s_[:width], np.s_[-width:], np.s_[:, :width], np.s_[:, -width:]:
        level, high = np.percentile(rough[margin], (50, 70)).tolist()
        if noise < level < most and high < _SAME * level:
            values = np.nan_to_num(pixels[margin].astype(np.float32), posinf=0, neginf=0)
            lower, median, upper = np.percentile(values, (16, 50, 84))
            noise = level if screen or median > _STEADY * (upper - lower) / 2 else noise
    return noise


def is_grainy(grey: np.ndarray, region: np.ndarray) -> bool:
    """Whether a region is full of small peaks, as speckle is and the edges of a drawing are not."""
    windows = sliding_window_view(grey[::_GRAIN, ::_GRAIN], (3, 3))[region[::_GRAIN, ::_GRAIN][1:-1, 1:-1]]
    peaks = np.count_nonzero(windows < windows[:, 1:2, 1:2] - 1e-3, axis=(1, 2)) == 8
    return bool(peaks.sum() > max(_PEAKS * len(peaks), 10))


def find_lettering(grey: np.ndarray, *, wary: bool = False) -> np.ndarray:
    """Boxes around the lines of text in a picture of unit range, light or dark and of any size.

    A `wary` look also finds small print and sideways text, and allows for an unread letter at either end.
    """
    boxes, reach = np.zeros(grey.shape, bool), 1.0 if wary else 0.5
    _mark(boxes, grey, _CELL, _SCALES, _STANDS_OUT, reach)
    if wary:
        _mark(boxes, grey, _SMALL_CELL, 1, _STANDS_FAR_OUT, reach)
        _mark(boxes.T, grey.T.copy(), _CELL, _SCALES, _STANDS_FAR_OUT, reach)
    return boxes


def _mark(
    boxes: np.ndarray, grey: np.ndarray, cell: int, scales: int, stands_out: float, reach: float
) -> None:
    for scale in (2**octave for octave in range(scales)):
        if grey.shape[1] <= (_WORD - 1) * cell:
            return
        for top, bottom, left, right in _lines(*_strokes(grey, cell), stands_out):
            start, stop = (round(scale * cell * end) for end in (max(left - reach, 0), right + reach))
            boxes[scale * top : scale * bottom, start:stop] = True
        grey = _halve(grey)


_RAMP = np.linspace(-1, 1, _RUN) / np.linalg.norm(np.linspace(-1, 1, _RUN))


@kernel
def _column_roughness(grey: np.ndarray, pixels: int) -> np.ndarray:
    ny, nx = grey.shape
    count = ny // pixels
    means = np.zeros((count, nx), np.float32)
    for y in range(count * pixels):
        for x in range(nx):
            means[y // pixels, x] += grey[y, x] / pixels
    least, run = np.ones((max(count, 1), nx), np.float32), np.empty(nx, np.float32)
    for start in range(count - _RUN + 1):
        for x in range(nx):
            total = slope = squares = 0.0
            for i in range(_RUN):
                value = np.float64(means[start + i, x])
                total, slope, squares = total + value, slope + _RAMP[i] * value, squares + value**2
            run[x] = np.sqrt(max(squares - total**2 / _RUN - slope**2, 0) / _RUN)
        for i in range(start, start + _RUN):
            for x in range(nx):
                least[i, x] = min(least[i, x], run[x])
    return least[np.minimum(np.arange(ny) // pixels, len(least) - 1)]


@kernel
def _halve(grey: np.ndarray) -> np.ndarray:
    half = np.empty((grey.shape[0] // 2, grey.shape[1] // 2), np.float32)
    for y in range(half.shape[0]):
        upper, lower = grey[2 * y], grey[2 * y + 1]
        for x in range(half.shape[1]):
            half[y, x] = (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]) / 4
    return half


@kernel
def _strokes(grey: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The energy of the strokes in each row of each cell, and that of all its edges.

    A stroke has both a rising and a falling edge, and they last for three rows.
    """
    ny, nx = grey.shape
    shape, zero = (ny, -(-nx // width)), np.float32(0)
    strokes, edges = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    slopes, lasting = np.zeros((3, shape[1] * width), np.float32), np.zeros(shape[1] * width, np.float32)
    for y in range(ny):
        row, slope = grey[y], slopes[y % 3]
        for x in range(nx - 2):
            slope[x + 1] = row[x + 2] - row[x]
        if y < 2:
            continue
        for x in range(nx):
            a, b, c = slopes[0, x], slopes[1, x], slopes[2, x]
            lasting[x] = max(min(a, b, c), zero) + min(max(a, b, c), zero)
        slope = slopes[(y - 1) % 3]
        for cell in range(shape[1]):
            rising = falling = total = zero
            for i in range(width):
                x = cell * width + i
                rising += max(lasting[x], zero) ** 2
                falling += min(lasting[x], zero) ** 2
                total += slope[x] ** 2
            strokes[y - 1, cell], edges[y - 1, cell] = min(rising, falling), total
    return strokes, edges


# Numba's own reductions import SciPy's BLAS when they are loaded, which takes a tenth of a second.
@inline
def _mean(values: np.ndarray) -> float:
    total = 0.0
    for value in values.flat:
        total += value
    return total / values.size


@inline
def _least(values: np.ndarray) -> float:
    least = values[0]
    for value in values:
        least = min(least, value)
    return least


@kernel
def _lines(strokes: np.ndarray, edges: np.ndarray, stands_out: float) -> list[tuple[int, int, int, int]]:
    """The top, bottom, left and right of each word's worth of cells whose strokes start and stop together."""
    ny, cells = strokes.shape
    boxes, pad = [], _TALLEST + 1
    rows = np.zeros(ny + 2 * pad, np.float32)
    for first in range(cells - _WORD + 1):
        for y in range(ny):
            total = 0.0
            for cell in range(first, first + _WORD):
                total += strokes[y, cell]
            rows[pad + y] = total / _WORD
        for top in range(pad, pad + ny):
            above = max(rows[top - 3], rows[top - 2])
            if rows[top] < above + _FAINTEST:
                continue
            for bottom in range(top + _LOWEST, min(top + _TALLEST, pad + ny)):
                below = max(rows[bottom + 1], rows[bottom + 2])
                line, gap = rows[top:bottom], max(above, below)
                if rows[bottom - 1] < below + _FAINTEST or _least(line) < _EVEN * _mean(line):
                    continue
                # Speckle has gaps by chance, so the rows beyond count too. Past a clean gap, they are more text.
                beyond = _mean(rows[top - pad : top - 1]) + _mean(rows[bottom + 1 : bottom + pad])
                least = stands_out * (_FAINTEST + gap + min(beyond, _CLEAN * gap))
                band = slice(top - pad, bottom - pad)
                letters, left, right = 0, cells, 0
                for cell in range(first, first + _WORD):
                    if _mean(strokes[band, cell]) > least:
                        letters, left, right = letters + 1, min(left, cell), cell + 1
                # One cell may be a space.
                if letters >= _WORD - 1 and _mean(line) > _UPRIGHT * _mean(
                    edges[band, first : first + _WORD]
                ):
                    boxes.append((max(band.start - 2, 0), band.stop + 2, left, right))
    return boxes
