"""One row of statistics for each label."""

from typing import Any

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.tissue.speckle.windows import group_parameters


def region_rows(
    labels: np.ndarray,
    grid: Grid,
    envelope: np.ndarray,
    measured: np.ndarray,
    probability: np.ndarray | None = None,
) -> list[dict[str, Any]]:
    """Size, coverage, tissue probability and speckle parameters of each label but 0. All lie on `grid`.

    Coverage is the share of a region that is `measured`, and only that part enters its statistics.
    A statistic is None where there are too few voxels for it.
    """
    labelled = labels != 0
    names, groups, sizes = np.unique(labels[labelled], return_inverse=True, return_counts=True)
    groups, seen = groups[measured[labelled]], labelled & measured
    counts = np.bincount(groups, minlength=len(names))

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(groups, values, len(names)) / np.where(counts, counts, np.nan)

    amplitudes = envelope[seen].astype(float)
    columns = {"label": names, "voxels": sizes}
    if grid.spacing is not None:
        columns["area_mm2" if grid.ndim == 2 else "volume_mm3"] = sizes * grid.step[: grid.ndim].prod()
    columns["coverage"] = counts / sizes
    if probability is not None:
        columns["tissue_probability"] = mean(probability[seen])
    columns["mean"] = mean(amplitudes)
    columns["sd"] = np.sqrt(mean((amplitudes - columns["mean"][groups]) ** 2))
    columns |= group_parameters(amplitudes, groups, len(names))
    return [{name: _cell(column[i].item()) for name, column in columns.items()} for i in range(len(names))]


def _cell(value: float) -> float | None:
    return value if isinstance(value, int) else None if np.isnan(value) else float(f"{value:.6g}")
