"""The page and the figure of speckle maps."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.figure import Figure

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.sections import Section, central_sections
from sonofuse.report.page import VIEWER, render
from sonofuse.report.pictures import HEAT
from sonofuse.report.viewer.scene import Layer, Pictures, Scene, View, grey_layer, maps_scene

# Each map's title, how its values are shown, and what they mean.
_PANELS: dict[str, tuple[str, Any, str]] = {
    "envelope": ("Envelope, dB", lambda v: 20 * np.log10(v), "the echo's amplitude"),
    "nakagami_m": (
        "Nakagami m",
        np.asarray,
        "1 in full speckle, less for few scatterers, more with a coherent part",
    ),
    "nakagami_omega": ("Nakagami Ω, dB", lambda v: 10 * np.log10(v), "the mean of the squared envelope"),
    "hk_alpha": ("Homodyned K, 1/α", np.reciprocal, "how clustered the scatterers are; 0 is not at all"),
    "hk_k": ("Homodyned K, k", np.asarray, "the coherent amplitude over the diffuse"),
}
REGION_COLUMNS = {
    "voxels": "the region's size",
    "volume_mm3": "its volume, in mm³",
    "area_mm2": "its area, in mm²",
    "coverage": "the share of it that the echo measured, from 0 to 1",
    "tissue_probability": "the mean of the tissue map there, from 0 to 1",
    "mean": "of the echo's amplitude, in the image's own unit",
    "sd": "its standard deviation",
    "hk_alpha": "the homodyned K's α, which is lower the more the scatterers cluster",
} | {name: _PANELS[name][2] for name in ("nakagami_m", "nakagami_omega", "hk_k")}


def speckle_page(record: Mapping[str, Any], maps: Mapping[str, Image], withheld: str | None) -> str:
    pictures = Pictures(None if withheld else _scene(maps), withheld)
    return render(
        "speckle.html",
        title="Speckle",
        made=record["made"],
        options=record["options"],
        scripts=VIEWER if pictures.scene else (),
        pictures=pictures,
        titles={title: meaning for title, _, meaning in _PANELS.values()},
        regions=record["regions"],
        meanings=REGION_COLUMNS,
        notes=record["notes"],
    )


def _scene(maps: Mapping[str, Image]) -> Scene:
    volumes, grid = {name: image.volume for name, image in maps.items()}, maps["envelope"].grid
    shown = volumes["nakagami_m"] > 0
    limits = [
        (float(low), float(high)) for *_, low, high in _panels(volumes, central_sections(grid, shown)[0])
    ]
    layers = {
        name: Layer(name=title, kind="values", colours=HEAT, window=window)
        for (name, (title, *_)), window in zip(_PANELS.items(), limits, strict=True)
    }
    layers["envelope"] = grey_layer(layers["envelope"]["name"], limits[0])
    views = [View(name=layer["name"], under=name) for name, layer in layers.items()]
    scales = {name: partial(_scaled, scale) for name, (_, scale, _) in _PANELS.items()}
    return maps_scene(layers, maps, shown, [views[1], views[0], *views[2:]], scales)


def _scaled(scale: Any, values: np.ndarray) -> np.ndarray:
    return scale(np.maximum(values, np.float32(1e-12)))


def speckle_figure(maps: Mapping[str, np.ndarray], grid: Grid) -> Figure:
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
    for name, (title, scale, _) in _PANELS.items():
        values = _scaled(scale, plane.cut(maps[name]))
        low, high = np.quantile(values[shown], (0.02, 0.98)) if shown.any() else (0, 1)
        yield title, np.ma.masked_array(values, ~shown), low, high
