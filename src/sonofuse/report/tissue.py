"""The page and the figure of a tissue map."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.sections import Section, central_sections
from sonofuse.report.page import render
from sonofuse.report.pictures import COLOURS, HEAT, data_uri, grey, ramp, tint

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TISSUE, _UNKNOWN = "#ff8c1a", "#2f7bff"


@dataclass(frozen=True, eq=False)
class FitView:
    """A mixture against the histogram that it was fitted to."""

    mixture: Mapping[str, Any]
    """Its record, with the classes' `deviations`."""
    histogram: Mapping[str, list[float]]
    greys: np.ndarray
    curves: np.ndarray
    """Each class's weighted density at the `greys`."""

    @property
    def top(self) -> float:
        tallest = max(self.histogram["density"])
        return 1.05 * float(np.clip(self.curves.sum(0).max(), tallest, 1.5 * tallest))


@dataclass(frozen=True, eq=False)
class TissueView:
    """One frame of a result. Nothing outside `shown` is drawn, of the image or of its maps."""

    grid: Grid
    image: np.ndarray | None
    shown: np.ndarray
    probability: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray | None
    fit: FitView
    map_class: int
    options: Mapping[str, Any]
    notes: Sequence[str]
    frames: int

    def pictures(self, plane: Section) -> dict[str, np.ndarray]:
        shown, probability = plane.cut(self.shown), plane.cut(self.probability)
        pictures = {}
        if self.image is not None:
            known = plane.cut(self.labels) > 0
            pictures["Image"] = image = grey(plane.cut(self.image), shown)
            overlay = tint(image, _TISSUE, 0.5 * probability * (shown & known))
            pictures["Map over the image"] = tint(overlay, _UNKNOWN, 0.35 * (shown & ~known))
        pictures[f"Probability of class {self.map_class}"] = ramp(probability, shown)
        if self.confidence is not None:
            pictures["Confidence"] = ramp(plane.cut(self.confidence), shown)
        return pictures

    @property
    def axis_label(self) -> str:
        return "Grey level" + (
            " after gain" if self.fit.mixture["levels"] and not self.options["paper"] else ""
        )


def tissue_page(view: TissueView, case: str | None, withheld: str | None) -> str:
    """`withheld` is the reason, if there is one, to leave the pictures out."""
    planes = [] if withheld else central_sections(view.grid, view.shown)
    rows = [(plane, {name: data_uri(p) for name, p in view.pictures(plane).items()}) for plane in planes]
    return render(
        "tissue.html",
        title="Tissue map",
        case=case,
        view=view,
        mixture=view.fit.mixture,
        withheld=withheld,
        rows=rows,
        chart=_chart(view.fit),
        colours=COLOURS,
        heat=HEAT,
        tints=(_TISSUE, _UNKNOWN),
    )


def families_page(
    ranking: Sequence[Mapping[str, Any]],
    fits: Mapping[str, FitView],
    case: str | None,
    *,
    linked: bool,
) -> str:
    charts = {row["family"]: _chart(fits[row["family"]]) for row in ranking}
    return render(
        "families.html", title="Tissue mixtures", case=case, ranking=ranking, charts=charts, linked=linked
    )


def tissue_figure(view: TissueView) -> Figure:
    from matplotlib import pyplot

    planes = central_sections(view.grid, view.shown)
    figure, axes = pyplot.subplots(
        1, len(planes) + 1, figsize=(3.6 * len(planes) + 4, 3.6), layout="constrained"
    )
    for plane, panel in zip(planes, axes, strict=False):
        picture = list(view.pictures(plane).values())[view.image is not None]
        panel.imshow(picture, extent=(0, plane.aspect, 0, 1))
        panel.set_title(f"Class {view.map_class}" + (f", {plane.name}" if view.grid.ndim == 3 else ""))
        panel.set_axis_off()
    values, curves, histogram = view.fit.greys, view.fit.curves, view.fit.histogram
    axes[-1].stairs(histogram["density"], histogram["edges"], fill=True, color="0.85")
    for number, (curve, colour) in enumerate(zip(curves, cycle(COLOURS)), 1):
        axes[-1].plot(values, curve, color=colour, label=f"Class {number}")
    axes[-1].plot(values, curves.sum(0), "k--", linewidth=1, label=f"{view.fit.mixture['family']} mixture")
    axes[-1].set(xlabel=view.axis_label, ylabel="Density", ylim=(0, view.fit.top))
    axes[-1].legend(frameon=False)
    return figure


def _chart(fit: FitView) -> dict[str, Any]:
    """The histogram and the fit as SVG points, in a box of 500 by 200."""
    values, curves, histogram = fit.greys, fit.curves, fit.histogram
    low, span, top = values[0], values[-1] - values[0], fit.top

    def points(xs: np.ndarray, ys: np.ndarray) -> str:
        places = zip(500 * (xs - low) / span, 200 - 200 * np.minimum(ys / top, 1), strict=True)
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in places)

    steps = 10 ** np.floor(np.log10(span / 8)) * np.array([1, 2, 5, 10])
    step = steps[np.argmax(steps >= span / 8)]
    return {
        "bars": points(np.repeat(histogram["edges"], 2), np.pad(np.repeat(histogram["density"], 2), 1)),
        "classes": [(points(values, curve), colour) for curve, colour in zip(curves, cycle(COLOURS))],
        "total": points(values, curves.sum(0)),
        "ticks": [
            (500 * (t - low) / span, f"{t:g}")
            for t in np.arange(np.ceil(low / step) * step, low + span, step)
        ],
    }
