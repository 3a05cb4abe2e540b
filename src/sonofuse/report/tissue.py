"""The page and the figure of a tissue map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.figure import Figure

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.sections import Section, central_sections
from sonofuse.report.page import VIEWER, Heading, render
from sonofuse.report.pictures import COLOURS, HEAT, grey, ramp, tint
from sonofuse.report.viewer.scene import Layer, Pictures, Scene, View, grey_layer, maps_scene
from sonofuse.report.viewer.volumes import grey_limits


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
    def class_names(self) -> list[str]:
        count = len(self.curves)
        return ["Blood", "Tissue"] if count == 2 else [f"Class {number}" for number in range(1, count + 1)]

    @property
    def colours(self) -> list[str]:
        """Of the classes, in the chart and in the map."""
        return [COLOURS[index % len(COLOURS)] for index in range(len(self.curves))]

    @property
    def top(self) -> float:
        tallest = max(self.histogram["density"])
        return 1.05 * float(np.clip(self.curves.sum(0).max(), tallest, 1.5 * tallest))


@dataclass(frozen=True, eq=False)
class TissueView:
    """A result. Nothing outside `shown` is drawn, of the image or of its maps."""

    images: Mapping[str, Image]
    """`probability` and `labels`, and perhaps `image` and `confidence`."""
    shown: np.ndarray
    fit: FitView
    map_class: int
    options: Mapping[str, Any]
    notes: Sequence[str]
    scale: str | None
    """What the image's values were taken to be, in words."""

    @property
    def grid(self) -> Grid:
        return self.images["labels"].grid

    @property
    def frames(self) -> int:
        return self.images["labels"].frames

    @property
    def mapped(self) -> tuple[str, str]:
        """The map's name and colour."""
        index = self.map_class - 1
        return f"Probability of {self.fit.class_names[index].lower()}", self.fit.colours[index]

    @property
    def scene(self) -> Scene:
        name, colour = self.mapped
        layers = {
            "probability": Layer(name=name, kind="values", colours=("#000000", colour), window=(0, 1)),
            "labels": Layer(
                name="Class", kind="classes", colours=self.fit.colours, names=self.fit.class_names
            ),
            "confidence": Layer(name="Confidence", kind="values", colours=HEAT, window=(0, 1)),
        }
        views = [View(name=name, under="probability"), View(name="Confidence", under="confidence")]
        if "image" in self.images:
            layers["image"] = grey_layer("Image", grey_limits(self.images["image"].volume, self.shown)[1])
            views[:0] = (
                View(name="Map over the image", under="image", over="probability", mix="tint"),
                View(name="Image", under="image"),
            )
        views.append(View(name="Classes", under=views[0]["under"], over="labels"))
        held = [view for view in views if view["under"] in self.images]
        return maps_scene({key: layers[key] for key in self.images}, self.images, self.shown, held)

    def picture(self, plane: Section) -> np.ndarray:
        shown, cuts = (
            plane.cut(self.shown),
            {key: plane.cut(image.volume) for key, image in self.images.items()},
        )
        if "image" not in cuts:
            return ramp(cuts["probability"] * shown, ("#000000", self.mapped[1]))
        return tint(
            grey(cuts["image"], shown),
            self.mapped[1],
            0.5 * cuts["probability"] * shown * (cuts["labels"] > 0),
        )

    @property
    def axis_label(self) -> str:
        return "Grey level" if self.options["paper"] else "Amplitude after gain"


def tissue_page(view: TissueView, pictures: Pictures, made: str | None, heading: Heading) -> str:
    return render(
        "tissue.html",
        title="Tissue map",
        made=made,
        options={"family": view.fit.mixture["family"], "classes": len(view.fit.curves), **view.options},
        heading=heading,
        scripts=VIEWER if pictures.scene else (),
        pictures=pictures,
        view=view,
        mixture=view.fit.mixture,
        chart=_chart(view.fit),
        class_names=view.fit.class_names,
        colours=view.fit.colours,
    )


def families_page(
    ranking: Sequence[Mapping[str, Any]], fits: Mapping[str, FitView], *, linked: bool, **about: Any
) -> str:
    """`about` has the date, the options and the heading."""
    charts = {row["family"]: _chart(fits[row["family"]]) for row in ranking}
    return render(
        "families.html", title="Tissue mixtures", ranking=ranking, charts=charts, linked=linked, **about
    )


def tissue_figure(view: TissueView) -> Figure:
    planes = central_sections(view.grid, view.shown)
    figure, axes = pyplot.subplots(
        1, len(planes) + 1, figsize=(3.6 * len(planes) + 4, 3.6), layout="constrained"
    )
    for plane, panel in zip(planes, axes, strict=False):
        panel.imshow(view.picture(plane), extent=(0, plane.aspect, 0, 1))
        panel.set_title(view.mapped[0] + (f", {plane.name}" if view.grid.ndim == 3 else ""))
        panel.set_axis_off()
    values, curves, histogram = view.fit.greys, view.fit.curves, view.fit.histogram
    axes[-1].stairs(histogram["density"], histogram["edges"], fill=True, color="0.85")
    for curve, colour, name in zip(curves, view.fit.colours, view.fit.class_names, strict=True):
        axes[-1].plot(values, curve, color=colour, label=name)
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
        "classes": [
            (points(values, curve), colour) for curve, colour in zip(curves, fit.colours, strict=True)
        ],
        "total": points(values, curves.sum(0)),
        "ticks": [
            (500 * (t - low) / span, f"{t:g}")
            for t in np.arange(np.ceil(low / step) * step, low + span, step)
        ],
    }
