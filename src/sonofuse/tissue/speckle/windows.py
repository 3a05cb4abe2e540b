"""Nakagami and homodyned K parameters, in sliding windows or in regions.

Both come from three means of the intensity I: those of I, log I and I log I. Nakagami's m is the maximum-
likelihood estimate, and the homodyned K inverts the X and U statistics (Destrempes, Porée, Cloutier 2013).
"""

import mmap
from collections.abc import Callable
from functools import cache

import numpy as np
lazy from scipy.ndimage import distance_transform_edt, uniform_filter
lazy from scipy.special import exp1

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
_SLAB = 1 << 18  # voxels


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

    The boxes are running sums, so their size hardly changes the cost. Slabs keep a volume's temporaries small.
    """
    maps = {name: blank_volume(measured.shape) for name in PARAMETERS}
    limits, halo = _unit_and_least(envelope), int(sizes[0]) // 2
    depth = max(_SLAB // measured[0].size, 2 * halo, 1)
    _tables()  # once, and not on each thread

    def fill(start: int) -> None:
        around, own = np.s_[max(start - halo, 0) : start + depth + halo], np.s_[start : start + depth]
        inside, kept = measured[around], np.s_[start - around.start : start - around.start + depth]

        def box_sums(values: np.ndarray) -> np.ndarray:
            volume = np.zeros(inside.shape, np.float32)
            volume[inside] = values
            along = uniform_filter(volume, (sizes[0], 1, 1), volume, "constant")[kept]
            return uniform_filter(along, (1, *sizes[1:]), along, "constant")[measured[own]] * np.float32(
                sizes.prod()
            )

        for name, values in _estimate(envelope[around][inside], *limits, box_sums).items():
            maps[name][own][measured[own]] = np.nan_to_num(values)

    thread_map(fill, range(0, len(measured), depth))
    return maps


def blank_volume(shape: tuple[int, ...]) -> np.ndarray:
    """Float32 zeros that take no memory until they are written. NumPy's huge pages would fill the surround too."""
    pages = mmap.mmap(-1, 4 * int(np.prod(shape)), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, np.float32).reshape(shape)


def group_parameters(amplitudes: np.ndarray, groups: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """Each parameter for each group of amplitudes. It is NaN where a group is too small."""
    limits = _unit_and_least(amplitudes)
    return _estimate(amplitudes, *limits, lambda values: np.bincount(groups, values, count))


def _unit_and_least(amplitudes: np.ndarray) -> tuple[float, float]:
    """A zero has no logarithm. It stands for whatever lay below half of the smallest step."""
    positive = amplitudes > 0
    unit = float(amplitudes.mean(where=positive)) if positive.any() else 1.0
    return unit, max(0.3 * float(amplitudes.min(where=positive, initial=unit)), 1e-6 * unit)


def _estimate(
    amplitudes: np.ndarray, unit: float, least: float, sums: Callable[[np.ndarray], np.ndarray]
) -> dict[str, np.ndarray]:
    intensity = (np.maximum(amplitudes.astype(np.float32), least) / unit) ** 2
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
    logs = np.arange(-70, 5.5, 0.05)
    diffuse, coherent = np.exp(logs), np.maximum(ks[:, None] ** 2 / 2, 1e-40)
    weights = np.exp(alphas * (logs - diffuse + 1)[:, None])
    weights /= weights.sum(0)
    mean_log = np.log(coherent) + exp1(coherent / diffuse)
    mean_product = (diffuse + coherent) * mean_log + diffuse * (2 - np.exp(-coherent / diffuse))
    of_logs = mean_log @ weights
    return of_logs - np.log(1 + coherent), mean_product @ weights / (1 + coherent) - of_logs
