"""A scene as a figure or a thumbnail, without a browser."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.filters.morphology import erode
from sonofuse.filters.resample import resample, sample
from sonofuse.report.pictures import data_uri, ramp, tint
from sonofuse.report.viewer.scene import Framing, Layer, Plane, Scene, View
from sonofuse.report.viewer.volumes import Volume, unpack

_PIXELS, _THUMBNAIL = 600, 144
_RIDGE = 0.5  # of a ridge's range


@dataclass(eq=False)
class Cutter:
    """Planes through the first state of a scene's main viewer."""

    scene: Scene
    _images: dict[str, Image] = field(default_factory=dict)

    @property
    def framing(self) -> Framing:
        return self.scene["viewers"]["main"]["framings"][0]

    @property
    def lines(self) -> Iterator[tuple[str, Layer]]:
        """Those that are shown at first."""
        groups, volumes = self.scene["viewers"]["main"]["groups"], self.scene["states"][0]["volumes"]
        layers = self.scene["layers"].items()
        return (
            (key, layer) for key, layer in layers if groups.get(layer.get("group", "")) and volumes.get(key)
        )

    def grid(self, plane: Plane, position: np.ndarray, pixels: int) -> Grid:
        axes = np.column_stack([plane["right"], plane["down"], np.cross(plane["right"], plane["down"])])
        (width, height), centre = self.framing["extent"], np.array(self.framing["centre"])
        step = max(width, height) / pixels
        size = np.array([round(width / step), round(height / step), 1])
        middle = centre + axes[:, 2] * (axes[:, 2] @ (position - centre))
        return Grid(tuple(size), (step,) * 3, middle - axes @ (size - 1) * step / 2, axes)

    def cut(self, key: str, grid: Grid) -> np.ndarray:
        """NaN where the layer does not reach."""
        values = np.full(grid.shape, np.nan, np.float32)
        to_layer = self._to_scan if self.scene["layers"][key].get("in_scan") else None
        for image in map(self._image, self.scene["states"][0]["volumes"].get(key, ())):
            found = resample(image.volume, image.grid, grid, to_layer, outside=np.nan)
            values = np.where(np.isnan(values), found, values)
        return values[0]

    def picture(self, view: View, grid: Grid) -> np.ndarray:
        layers = self.scene["layers"]
        picture = ramp(self._shares(view["under"], grid), layers[view["under"]]["colours"])
        if view.get("mix") == "tint":
            return tint(picture, layers[view["over"]]["colours"][-1], 0.5 * self._shares(view["over"], grid))
        if view.get("mix") == "beyond":
            beyond = ramp(0.6 * self._shares(view["over"], grid), layers[view["over"]]["colours"])
            return np.where((self.cut("cone", grid) > 0.5)[..., None], picture, beyond)
        return picture

    def _shares(self, key: str, grid: Grid) -> np.ndarray:
        low, high = self.scene["layers"][key]["window"]
        return np.clip(np.nan_to_num((self.cut(key, grid) - low) / ((high - low) or 1)), 0, 1)

    def _to_scan(self, points: np.ndarray) -> np.ndarray:
        state = self.scene["states"][0]
        moved = Affine(np.array(state.get("matrix", np.eye(4))))(points)
        for axis, shifts in enumerate(map(self._image, state.get("warp", ()))):
            inside = np.clip(shifts.grid.to_indices(points), 0, np.array(shifts.grid.size) - 1)
            moved[:, axis] += sample(shifts.volume, shifts.grid, shifts.grid.to_points(inside))
        return moved

    def _image(self, volume: Volume) -> Image:
        if volume["source"] not in self._images:
            self._images[volume["source"]] = unpack(volume)
        return self._images[volume["source"]]


def thumbnail(scene: Scene) -> str:
    """The second plane, or the only one, as the `src` of an <img>."""
    cutter = Cutter(scene)
    grid = cutter.grid(cutter.framing["planes"][:2][-1], np.array(cutter.framing["position"]), _THUMBNAIL)
    picture = cutter.picture(scene["viewers"]["main"]["views"][0], grid)
    for key, layer in cutter.lines:
        inside = cutter.cut(key, grid) > _RIDGE * (layer["kind"] == "ridge")
        picture = tint(picture, layer["colours"][0], inside & ~erode(inside))
    return data_uri(picture, 75)


def scene_figure(scene: Scene, title: str, position: np.ndarray | None) -> Figure:
    """A row for each of the first two views, and a column for each plane through `position`."""
    cutter, views = Cutter(scene), scene["viewers"]["main"]["views"][:2]
    planes, lines = cutter.framing["planes"], dict(cutter.lines)
    position = np.array(cutter.framing["position"]) if position is None else position
    figure, rows = pyplot.subplots(
        2, len(planes), figsize=(4 * len(planes), 9.2), layout="constrained", squeeze=False
    )
    for panels, plane in zip(rows.T, planes, strict=True):
        grid = cutter.grid(plane, position, _PIXELS)
        cuts = {key: np.nan_to_num(cutter.cut(key, grid), nan=-1) for key in lines}
        for panel, view in zip(panels, views, strict=True):
            panel.imshow(cutter.picture(view, grid))
            for key, layer in lines.items():
                if cuts[key].max() > (level := _RIDGE * (layer["kind"] == "ridge")):
                    panel.contour(cuts[key], [level], colors=layer["colours"][0], linewidths=1)
            panel.plot(*grid.to_indices(position)[:2], "+", color="white", markeredgewidth=0.7)
            panel.set_title(f"{view['name']}: {plane['name'].lower()}", fontsize=10)
            _annotate(panel, plane, grid, scene["unit"])
    where = ", ".join(f"{at:.1f}" for at in position)
    figure.suptitle(
        title + f"\nThrough ({where}) {scene['unit']} of the echo" * scene["is_located"], fontsize=11
    )
    if lines:
        handles = [Line2D([], [], color=layer["colours"][0], label=layer["name"]) for layer in lines.values()]
        group = next(iter(lines.values()))["group"]
        figure.legend(handles=handles, title=group, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _annotate(panel: Axes, plane: Plane, grid: Grid, unit: str) -> None:
    """The directions at its sides, and a scale bar."""
    places = (
        (0.01, 0.5, "left", 90),
        (0.99, 0.5, "right", -90),
        (0.5, 0.97, "center", 0),
        (0.5, 0.03, "center", 0),
    )
    style = {"color": "white", "fontsize": 8, "va": "center", "transform": panel.transAxes}
    for side, (x, y, align, angle) in zip(plane["sides"], places, strict=True):
        panel.text(x, y, side, style, ha=align, rotation=angle)
    width = grid.size[0] * grid.step[0]
    lengths = np.array([1, 2, 5]) * 10 ** np.floor(np.log10(width / 4))
    length = lengths[lengths <= width / 4].max()
    panel.plot([0.04, 0.04 + length / width], [0.04, 0.04], color="white", transform=panel.transAxes)
    panel.text(0.04, 0.07, f"{length:g} {unit}", style)
    panel.set_axis_off()
