"""Block matching: each block of one image tries every small shift in the other (Ourselin et al., 2001)."""

import numpy as np

from sonofuse.core.parallel import in_chunks, inline, kernel
from sonofuse.core.transforms import Affine, fit_rigid

_INLIERS = 0.7


def block_products(echo: np.ndarray, scan: np.ndarray, corners: np.ndarray, side: int) -> np.ndarray:
    """The sum of `echo * scan` over each block, for each shift: (block, channel, z, y, x).

    Both are (channel, z, y, x), and the scan is wider by the longest shift on every side. A block is a cube
    from one of the `corners`, as far as the echo reaches.
    """
    shifts = scan.shape[1] - echo.shape[1] + 1
    out = np.zeros((len(corners), len(echo), shifts, shifts, shifts), np.float32)
    arrays = (np.ascontiguousarray(volume, np.float32) for volume in (echo, scan))
    in_chunks(_sum_products, len(corners), *arrays, np.ascontiguousarray(corners), side, out)
    return out


def peak_shifts(weights: np.ndarray) -> np.ndarray:
    """The weighted mean of each block's shifts (x, y, z), which can lie between voxels."""
    shifts = np.indices(weights.shape[1:]).reshape(3, -1).T[:, ::-1] - weights.shape[1] // 2
    flat = weights.reshape(len(weights), len(shifts))
    return flat @ shifts / flat.sum(axis=1, keepdims=True)


def trimmed_rigid_fit(source: np.ndarray, target: np.ndarray) -> Affine:
    """The rigid fit to the pairs that fit it best, so that blocks with no true match have no say."""
    kept = np.arange(len(source))
    for _ in range(8):
        fit = fit_rigid(source[kept], target[kept])
        kept = np.argsort(((fit(source) - target) ** 2).sum(axis=1))[: max(3, int(_INLIERS * len(source)))]
    return fit


@kernel
def _sum_products(
    start: int, stop: int, echo: np.ndarray, scan: np.ndarray, corners: np.ndarray, side: int, out: np.ndarray
) -> None:
    """Block and window share one layout, so that each shift is a single vectorised run through both."""
    shifts = out.shape[2]
    width = side + shifts - 1
    length = ((side - 1) * width + side - 1) * width + side
    block, window = np.empty(width**3, np.float32), np.empty(width**3, np.float32)
    for index in range(start, stop):
        z, y, x = corners[index, 0], corners[index, 1], corners[index, 2]
        for channel in range(len(echo)):
            _lay_out(echo[channel, z : z + side, y : y + side, x : x + side], width, block)
            _lay_out(scan[channel, z : z + width, y : y + width, x : x + width], width, window)
            for k in range(shifts):
                for j in range(shifts):
                    for i in range(shifts):
                        shifted, total = window[(k * width + j) * width + i :], np.float32(0)
                        for at in range(length):
                            total += block[at] * shifted[at]
                        out[index, channel, k, j, i] = total


@inline
def _lay_out(part: np.ndarray, width: int, cube: np.ndarray) -> None:
    cube[:] = 0
    for k in range(part.shape[0]):
        for j in range(part.shape[1]):
            for i in range(part.shape[2]):
                cube[(k * width + j) * width + i] = part[k, j, i]
