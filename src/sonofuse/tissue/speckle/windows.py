"""Nakagami and homodyned K parameters, in sliding windows or in regions.

Both come from three means of the intensity I: those of I, log I and I log I. Nakagami's m is the maximum-
likelihood estimate, and the homodyned K inverts the X and U statistics (Destrempes, Porée, Cloutier 2013).
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.parallel import thread_map
from sonofuse.tissue.mixture.families import gamma_shape

PARAMETERS = ("nakagami_m", "nakagami_omega", "hk_alpha", "hk_k")
FEWEST_VOXELS = 9
_USUAL_VOXELS = 1000
_ALPHAS, _MOST_K = (0.2, 100.0), 8.0
_GAPS = (1e-3, 20.0)  # of -U, which is m from 500 down to 0.04
_SKEWS = (0.0, 1.6)  # of log(X / -U)
_CELLS = 768


def window_sizes(grid: Grid, window: float) -> np.ndarray:
    """The odd numbers of voxels (z, y, x) nearest to `window` mm, and no more than cover the image."""
    halves = np.minimum(np.round((window / grid.step - 1) / 2), np.array(grid.size) - 1)
    return (2 * np.maximum(halves, 0).astype(int) + 1)[::-1]


def usual_window(grid: Grid) -> float:
    """The width of a cube that holds about a thousand voxels, to two digits."""
    widths = grid.step.min() * np.geomspace(1, _USUAL_VOXELS, 400)
    counts = np.clip(widths[:, None] / grid.step, 1, grid.size).prod(1)
    return float(f"{widths[np.argmax(counts >= min(_USUAL_VOXELS, counts[-1]))]:.2g}")


def window_maps(envelope: np.ndarray, measured: np.ndarray, sizes: np.ndarray) -> dict[str, np.ndarray]:
    """Each parameter from the measured voxels of a box around each of them. Elsewhere it is 0.

    The boxes are running sums, so their size does not change the cost.
    """
    from scipy.ndimage import uniform_filter

    def box_sums(values: np.ndarray) -> np.ndarray:
        volume = np.zeros(measured.shape, np.float32)
        volume[measured] = values
        return uniform_filter(volume, sizes, volume, "constant")[measured] * np.float32(sizes.prod())

    maps = {name: np.zeros(measured.shape, np.float32) for name in PARAMETERS}
    for name, values in _estimate(envelope[measured], box_sums).items():
        maps[name][measured] = np.nan_to_num(values)
    return maps


def group_parameters(amplitudes: np.ndarray, groups: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Each parameter for each group of amplitudes. It is NaN where a group is too small."""
    return _estimate(amplitudes, lambda values: np.bincount(groups, values, count))


def _estimate(amplitudes: np.ndarray, sums: Callable[[np.ndarray], np.ndarray]) -> dict[str, np.ndarray]:
    positive = amplitudes[amplitudes > 0]
    unit, least = (float(positive.mean()), float(positive.min())) if positive.size else (1.0, 1.0)
    # A zero has no logarithm. It stands for whatever lay below half of the smallest step.
    intensity = (np.maximum(amplitudes.astype(np.float32), max(0.3 * least, 1e-6 * unit)) / unit) ** 2
    logs = np.log(intensity)
    count, total, of_logs, of_products = thread_map(
        sums, [np.ones_like(logs), intensity, logs, intensity * logs]
    )
    enough = (count > FEWEST_VOXELS - 0.5) & (total > 0)
    count, total = np.where(enough, count, 1), np.where(enough, total, 1)
    gap = np.clip(np.log(total / count) - of_logs / count, *_GAPS)
    skew = np.log(np.maximum(of_products / total - of_logs / count, 1e-9) / gap)

    shapes, alphas, ks = _tables()
    row, column = _cells(gap, skew)
    low = np.minimum(row.astype(np.int32), _CELLS - 2)
    m = shapes[low] + (row - low) * (shapes[low + 1] - shapes[low])
    cell = np.rint(row).astype(np.int32), np.rint(column).astype(np.int32)
    values = m, total / count * unit**2, alphas[cell], ks[cell]
    return {name: np.where(enough, value, np.nan) for name, value in zip(PARAMETERS, values, strict=True)}


def _cells(gap: np.ndarray, skew: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    row = np.log(gap / _GAPS[0]) / float(np.log(_GAPS[1] / _GAPS[0]))
    column = (skew - _SKEWS[0]) / (_SKEWS[1] - _SKEWS[0])
    return np.clip(row, 0, 1) * (_CELLS - 1), np.clip(column, 0, 1) * (_CELLS - 1)


@cache
def _tables() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """m by row, and α and k by cell. Statistics that no homodyned K has take the nearest that one does."""
    from scipy.ndimage import distance_transform_edt

    alphas, ks = np.geomspace(*_ALPHAS, 300), _MOST_K * np.linspace(1, 0, 300) ** 1.5
    u, x = homodyned_statistics(alphas, ks)
    row, column = _cells(-u, np.log(x / -u))
    owner = np.full((_CELLS, _CELLS), -1)
    np.maximum.at(
        owner, (np.rint(row).astype(int), np.rint(column).astype(int)), np.arange(u.size).reshape(u.shape)
    )
    nearest = distance_transform_edt(owner < 0, (1, 0.5), return_distances=False, return_indices=True)
    k, alpha = np.unravel_index(owner[*nearest], u.shape)
    shapes = [gamma_shape(gap) for gap in np.geomspace(*_GAPS, _CELLS)]
    return np.array(shapes, np.float32), alphas[alpha].astype(np.float32), ks[k].astype(np.float32)


def homodyned_statistics(alphas: np.ndarray, ks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """U and X as (k, α): means over a Rice distribution whose diffuse power is Gamma with mean 1."""
    from scipy.special import exp1

    logs = np.arange(-70, 5.5, 0.05)
    diffuse, coherent = np.exp(logs), np.maximum(ks[:, None] ** 2 / 2, 1e-40)
    weights = np.exp(alphas * (logs - diffuse + 1)[:, None])
    weights /= weights.sum(0)
    mean_log = np.log(coherent) + exp1(coherent / diffuse)
    mean_product = (diffuse + coherent) * mean_log + diffuse * (2 - np.exp(-coherent / diffuse))
    of_logs = mean_log @ weights
    return of_logs - np.log(1 + coherent), mean_product @ weights / (1 + coherent) - of_logs
