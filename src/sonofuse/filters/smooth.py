"""Gaussian smoothing."""

import numpy as np
from numpy.typing import ArrayLike

from sonofuse.core.parallel import in_chunks, inline, kernel

_REACH = 3.0  # standard deviations


def gaussian(volume: np.ndarray, sigma: ArrayLike) -> np.ndarray:
    """A float32 volume smoothed by `sigma` voxels (z, y, x), with its border continued outwards."""
    source = np.require(volume, np.float32, ("C", "W"))
    taps = [_taps(s if n > 1 else 0.0) for s, n in zip(np.broadcast_to(sigma, 3), source.shape, strict=True)]
    out = np.empty_like(source)
    in_chunks(_convolve, len(source), source, *taps, out, chunks=4)
    return out


def masked_gaussian(volume: np.ndarray, mask: np.ndarray, sigma: ArrayLike) -> np.ndarray:
    """The Gaussian mean of the voxels in a mask. It continues them a little way beyond it."""
    return gaussian(volume * mask, sigma) / np.maximum(gaussian(mask, sigma), 1e-6)


def _taps(sigma: float) -> np.ndarray:
    radius = int(_REACH * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-6)) ** 2)
    return (taps / taps.sum()).astype(np.float32)


@kernel
def _convolve(
    start: int,
    stop: int,
    source: np.ndarray,
    along_z: np.ndarray,
    along_y: np.ndarray,
    along_x: np.ndarray,
    out: np.ndarray,
) -> None:
    """A slice at a time, so that it stays in cache, and each pass as one long vectorised loop."""
    nz, ny, nx = source.shape
    rz, ry, rx = len(along_z) // 2, len(along_y) // 2, len(along_x) // 2
    width = nx + 2 * rx
    plane = np.empty(ny * nx, np.float32)
    padded = np.empty((ny + 2 * ry) * width, np.float32)
    columns = np.empty(ny * width, np.float32)
    rows = np.empty(ny * width - 2 * rx, np.float32)
    for z in range(start, stop):
        for k in range(len(along_z)):
            _accumulate(plane, source[min(max(z + k - rz, 0), nz - 1)].ravel(), along_z[k], k == 0)
        for y in range(ny + 2 * ry):
            line, target = plane[min(max(y - ry, 0), ny - 1) * nx :], padded[y * width :]
            for x in range(rx):
                target[x], target[rx + nx + x] = line[0], line[nx - 1]
            _accumulate(target[rx : rx + nx], line, np.float32(1), True)
        for k in range(len(along_y)):
            _accumulate(columns, padded[k * width :], along_y[k], k == 0)
        for k in range(len(along_x)):
            _accumulate(rows, columns[k:], along_x[k], k == 0)
        for y in range(ny):
            _accumulate(out[z, y], rows[y * width :], np.float32(1), True)


@inline
def _accumulate(total: np.ndarray, values: np.ndarray, weight: float, first: bool) -> None:
    if first:
        for i in range(len(total)):
            total[i] = weight * values[i]
    else:
        for i in range(len(total)):
            total[i] += weight * values[i]
