"""Similarities for images whose brightness is related by no fixed rule."""

import numpy as np

from sonofuse.core.parallel import inline, kernel

_FLOOR = 0.5  # of the mean energy of a representation: a cell with less holds too little to count
_BINS = 8


def product(echo: np.ndarray, scan: np.ndarray, cells: np.ndarray) -> tuple[float, np.ndarray]:
    """The correlation of representations that have no local mean and unit energy."""
    return float(np.vdot(echo, scan)), echo


@kernel
def linear_combination(echo: np.ndarray, scan: np.ndarray, cells: np.ndarray) -> tuple[float, np.ndarray]:
    """LC² (Wein et al., 2013): the share of the echo's variance that the scan's two channels explain."""
    total, pulls = 0.0, np.zeros(scan.shape, np.float32)
    for cell in range(len(cells) - 1):
        first, last = np.uint64(cells[cell]), np.uint64(cells[cell + 1])
        count = cells[cell + 1] - cells[cell]
        e = a = b = ee = aa = bb = ab = ea = eb = 0.0
        for row in range(first, last):
            u, p, q = np.float64(echo[row, 0]), np.float64(scan[row, 0]), np.float64(scan[row, 1])
            e, a, b, ee, aa, bb = e + u, a + p, b + q, ee + u * u, aa + p * p, bb + q * q
            ab, ea, eb = ab + p * q, ea + u * p, eb + u * q
        e, a, b = e / count, a / count, b / count
        ee, aa, bb = ee / count - e * e + _FLOOR, aa / count - a * a + _FLOOR, bb / count - b * b + _FLOOR
        ab, ea, eb = ab / count - a * b, ea / count - e * a, eb / count - e * b
        determinant = aa * bb - ab * ab
        alpha, beta = (ea * bb - eb * ab) / determinant, (eb * aa - ea * ab) / determinant
        # A cell counts by the echo's contrast, and not at all if any two channels could explain its few points.
        gain = 2 / np.sqrt(ee) * count / (count + 30)
        total += count * gain * (alpha * ea + beta * eb)
        for row in range(first, last):
            miss = 2 * gain * (echo[row, 0] - e - alpha * (scan[row, 0] - a) - beta * (scan[row, 1] - b))
            pulls[row, 0], pulls[row, 1] = alpha * miss, beta * miss
    return total, pulls


def squared_correlation(echo: np.ndarray, scan: np.ndarray, cells: np.ndarray) -> tuple[float, np.ndarray]:
    """Of one channel in each cell: a wall may be bright in one image and dark in the other."""
    score, pulls = linear_combination(echo, np.column_stack([scan, np.zeros_like(scan)]), cells)
    return score, np.ascontiguousarray(pulls[:, :1])


@inline
def _window(value: float) -> tuple[int, float]:
    """The first of the three bins that a quadratic Parzen window covers, and the place in the middle one."""
    place = min(max(value, 0.0), 0.99999) * _BINS
    return int(place), place - int(place)


@inline
def _weights(t: float) -> tuple[float, float, float]:
    return (1 - t) * (1 - t) / 2, 0.5 + t * (1 - t), t * t / 2


@inline
def _entropy(shares: np.ndarray) -> float:
    """The entropy of a histogram, whose shares are replaced by their logarithms."""
    total = 0.0
    for i in range(len(shares)):
        if shares[i] > 0:
            share, shares[i] = shares[i], np.log(shares[i])
            total -= share * shares[i]
    return total


@kernel
def mutual_information(echo: np.ndarray, scan: np.ndarray, cells: np.ndarray) -> tuple[float, np.ndarray]:
    """Normalised mutual information in each cell, less 1, and scaled to about the range of a correlation."""
    total, pulls, width = 0.0, np.zeros(scan.shape, np.float32), _BINS + 2
    for cell in range(len(cells) - 1):
        count = cells[cell + 1] - cells[cell]
        joint, of_echo, of_scan = np.zeros(width * width), np.zeros(width), np.zeros(width)
        for row in range(cells[cell], cells[cell + 1]):
            (i, s), (j, t) = _window(echo[row, 0]), _window(scan[row, 0])
            first, second = _weights(s), _weights(t)
            for m in range(3):
                of_echo[i + m] += first[m] / count
                of_scan[j + m] += second[m] / count
                for n in range(3):
                    joint[(i + m) * width + j + n] += first[m] * second[n] / count
        both = _entropy(joint)
        ratio = (_entropy(of_echo) + _entropy(of_scan)) / both
        gain = 10 * count / (count + 30)
        total += count * gain * (ratio - 1)
        for row in range(cells[cell], cells[cell + 1]):
            if not 0 < scan[row, 0] < 1:
                continue
            (i, s), (j, t) = _window(echo[row, 0]), _window(scan[row, 0])
            first, slopes, pull = _weights(s), (t - 1, 1 - 2 * t, t), 0.0
            for n in range(3):
                pull -= slopes[n] * of_scan[j + n]
                for m in range(3):
                    pull += ratio * slopes[n] * first[m] * joint[(i + m) * width + j + n]
            pulls[row, 0] = gain * _BINS * pull / both
    return total, pulls
