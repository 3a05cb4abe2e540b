"""Rigid alignment by block matching and least-trimmed squares (Ourselin et al., 2001)."""

import numpy as np

from sonofuse.core.parallel import in_chunks, kernel
from sonofuse.core.transforms import Affine, fit_rigid
from sonofuse.filters.resample import resample
from sonofuse.registration.maps import Maps

_BLOCK, _SEARCH = 8, 2  # voxels
_MOST_BLOCKS = 400
_INLIERS = 0.7


def match_blocks(echo: Maps, scan: Maps, start: Affine, rounds: int = 8) -> Affine:
    """Match blocks of the first channel and fit a pose to them, until it stops moving."""
    fixed, moving = np.ascontiguousarray(echo.values[..., 0]), np.ascontiguousarray(scan.values[..., 0])
    corners = _busy_blocks(fixed, echo.known)
    centres = echo.grid.to_points(corners[:, ::-1] + (_BLOCK - 1) / 2)
    pose = start
    for _ in range(rounds):
        known = resample(scan.known, scan.grid, echo.grid, pose, nearest=True) * echo.known
        warped = np.pad(resample(moving, scan.grid, echo.grid, pose, outside=None), _SEARCH, mode="edge")
        scores = np.zeros((len(corners), *[2 * _SEARCH + 1] * 3))
        in_chunks(_correlate_blocks, len(corners), fixed, warped, known.astype(np.float32), corners, scores)
        matched = scores.max(axis=(1, 2, 3), initial=0) > 0.3
        if matched.sum() < 6:
            break
        shifts = _peaks(scores[matched]) @ echo.grid.affine[:3, :3].T
        correction = trimmed_rigid_fit(centres[matched], centres[matched] + shifts)
        pose = pose @ correction
        if np.abs(correction(centres) - centres).max() < 0.05 * echo.grid.step.min():
            break
    return pose


def trimmed_rigid_fit(source: np.ndarray, target: np.ndarray) -> Affine:
    """The rigid fit to the pairs that fit it best, so that blocks with no true match have no say."""
    kept = np.arange(len(source))
    for _ in range(8):
        fit = fit_rigid(source[kept], target[kept])
        kept = np.argsort(((fit(source) - target) ** 2).sum(axis=1))[: max(3, int(_INLIERS * len(source)))]
    return fit


def _busy_blocks(volume: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Corners (z, y, x) of half-overlapping blocks that hold structure. Most of an edge map holds none."""
    if min(volume.shape) < _BLOCK:
        return np.zeros((0, 3), int)
    stride = _BLOCK // 2
    blocks = np.lib.stride_tricks.sliding_window_view(volume * known, (_BLOCK,) * 3)[
        ::stride, ::stride, ::stride
    ]
    spread = blocks.std(axis=(3, 4, 5))
    corners = stride * np.argwhere(spread > 0.5 * spread.max())
    return np.ascontiguousarray(corners[:: 1 + len(corners) // _MOST_BLOCKS])


def _peaks(scores: np.ndarray) -> np.ndarray:
    """The best shift (x, y, z) of each block, between voxels. Along a smooth wall, where all fit alike, none."""
    shifts = np.indices(scores.shape[1:]).reshape(3, -1).T[:, ::-1] - _SEARCH
    flat = scores.reshape(len(scores), -1)
    weights = np.exp((flat - flat.max(axis=1, keepdims=True)) / 0.04)
    return weights @ shifts / weights.sum(axis=1, keepdims=True)


@kernel
def _correlate_blocks(
    start: int,
    stop: int,
    fixed: np.ndarray,
    moving: np.ndarray,
    known: np.ndarray,
    corners: np.ndarray,
    out: np.ndarray,
) -> None:
    """Normalised cross-correlation over the known voxels of each block, for each shift. 0 where it is flat."""
    width = _BLOCK + 2 * _SEARCH
    length = ((_BLOCK - 1) * width + _BLOCK - 1) * width + _BLOCK
    block, mask, window = (
        np.zeros(width**3, np.float32),
        np.zeros(width**3, np.float32),
        np.empty(width**3, np.float32),
    )
    for index in range(start, stop):
        z, y, x = corners[index, 0], corners[index, 1], corners[index, 2]
        count = total = square = 0.0
        # Block and window share one layout, so that each shift is a single run through both.
        for k in range(width):
            for j in range(width):
                for i in range(width):
                    at = (k * width + j) * width + i
                    window[at] = moving[z + k, y + j, x + i]
                    if max(k, j, i) < _BLOCK:
                        mask[at] = known[z + k, y + j, x + i]
                        block[at] = mask[at] * fixed[z + k, y + j, x + i]
                        count, total, square = count + mask[at], total + block[at], square + block[at] ** 2
        if count < _BLOCK**3 / 2:
            continue
        for k in range(2 * _SEARCH + 1):
            for j in range(2 * _SEARCH + 1):
                for i in range(2 * _SEARCH + 1):
                    shifted = window[(k * width + j) * width + i :]
                    m = mm = fm = np.float32(0)
                    for at in range(length):
                        value = mask[at] * shifted[at]
                        m, mm, fm = m + value, mm + value * value, fm + value * block[at]
                    variances = (square - total * total / count) * (mm - m * m / count)
                    out[index, k, j, i] = (fm - total * m / count) / np.sqrt(variances + 1e-7 * count**2)
