"""The page and the figure of speckle maps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.sections import Section, central_sections
from sonofuse.report.page import render
from sonofuse.report.pictures import HEAT, data_uri, ramp

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each map's title, and how its values are shown.
_PANELS: dict[str, tuple[str, Any]] = {
    "envelope": ("Envelope, dB", lambda v: 20 * np.log10(v)),
    "nakagami_m": ("Nakagami m", np.asarray),
    "nakagami_omega": ("Nakagami Ω, dB", lambda v: 10 * np.log10(v)),
    "hk_alpha": ("Homodyned K, 1/α", np.reciprocal),
    "hk_k": ("Homodyned K, k", np.asarray),
}


def speckle_page(
    maps: Mapping[str, np.ndarray],
    grid: Grid,
    regions: Sequence[Mapping[str, Any]],
    notes: Sequence[str],
    withheld: str | None,
) -> str:
    plane = central_sections(grid, maps["nakagami_m"] > 0)[0]
    pictures = {
        f"{title}: {low:.3g} to {high:.3g}": data_uri(
            ramp((values.data - low) / ((high - low) or 1), ~np.ma.getmaskarray(values))
        )
        for title, values, low, high in _panels(maps, plane)
    }
    return render(
        "speckle.html",
        title="Speckle",
        plane=plane,
        pictures=pictures,
        heat=HEAT,
        regions=regions,
        notes=notes,
        withheld=withheld,
    )


def speckle_figure(maps: Mapping[str, np.ndarray], grid: Grid) -> Figure:
    from matplotlib import pyplot

    plane = central_sections(grid, maps["nakagami_m"] > 0)[0]
    figure, axes = pyplot.subplots(1, len(_PANELS), figsize=(16, 3.6), layout="constrained")
    for panel, (title, values, low, high) in zip(axes, _panels(maps, plane), strict=True):
        drawn = panel.imshow(values, "inferno", vmin=low, vmax=high, extent=(0, plane.aspect, 0, 1))
        figure.colorbar(drawn, location="bottom")
        panel.set_title(title)
        panel.set_axis_off()
    return figure


def _panels(
    maps: Mapping[str, np.ndarray], plane: Section
) -> Iterator[tuple[str, np.ma.MaskedArray, float, float]]:
    shown = plane.cut(maps["nakagami_m"]) > 0
    for name, (title, scale) in _PANELS.items():
        values = scale(np.maximum(plane.cut(maps[name]), 1e-12))
        low, high = np.quantile(values[shown], (0.02, 0.98)) if shown.any() else (0, 1)
        yield title, np.ma.masked_array(values, ~shown), low, high
