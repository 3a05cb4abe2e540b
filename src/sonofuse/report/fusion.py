"""The page of a fusion, and the scene that it shows. The viewer's points are the echo's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sonofuse.core.grid import Grid, box_between
from sonofuse.core.image import Image
from sonofuse.core.parallel import together
from sonofuse.core.transforms import Affine, Transform
from sonofuse.filters.field_of_view import doubt_about_cone, find_cone
from sonofuse.filters.morphology import erode
from sonofuse.filters.phase import gradient, magnitude
from sonofuse.filters.resample import resample, shrink
from sonofuse.filters.smooth import gaussian
from sonofuse.report.page import VIEWER, Heading, render
from sonofuse.report.segmentation import Contours, contour_layers
from sonofuse.report.speckle import REGION_COLUMNS
from sonofuse.report.viewer.scene import (
    ALLOWANCE,
    CONE,
    Layer,
    Pictures,
    Scene,
    State,
    View,
    Viewer,
    grey_layer,
    heart_framing,
    own_framing,
    pack_cone,
    pack_contours,
    pack_grey,
    points_in,
)
from sonofuse.report.viewer.volumes import Volume, grey_limits, pack, pack_whole

_MOST_ROWS = 300  # of regions; the CSV has them all
_WHOLE_SCAN = 1.5e6  # voxels. A larger scan is stored twice: whole, and in detail around the echo.
_WARP_POINTS = 24, 8  # along each axis, for the result and for a tracked frame
_GROUPS = {"scan": "The scan's contours, by a model", "echo": "The echo's contours, by a model"}
_EDGES = Layer(
    name="The scan's edges",
    kind="ridge",
    colours=["#3ee0ff"],
    group="The edges of the scan's grey values",
    in_scan=True,
)
_VIEWS = [
    View(name="Echo", under="echo", over="scan", mix="beyond"),
    View(name="Scan", under="scan"),
    View(name="Blend", under="echo", over="scan", mix="blend"),
    View(name="Checkerboard", under="echo", over="scan", mix="squares"),
]


class Side(NamedTuple):
    image: Image
    contours: Contours | None = None
    """If a model found the organ in it."""


class Placement(NamedTuple):
    """One way to lay the echo on the scan."""

    name: str
    note: str
    rigid: Affine
    transform: Transform


def fusion_page(fusion: Mapping[str, Any], pictures: Pictures, heading: Heading) -> str:
    """The page of a fusion's record."""
    options = dict(fusion["options"])
    options |= options.pop("given", {})
    scripts = (*VIEWER, *["pairs.js"] * ("scan" in pictures.scene["viewers"])) if pictures.scene else ()
    return render(
        "fusion.html",
        title="Fusion",
        made=fusion["made"],
        options=options,
        heading=heading,
        scripts=scripts,
        fusion=fusion,
        pictures=pictures,
        rerun=_as_typed(options),
        meanings=REGION_COLUMNS,
        most_rows=_MOST_ROWS,
    )


def _as_typed(options: Mapping[str, Any]) -> str:
    """Those that a command with other points must repeat. A word in capitals stands for a file or a name."""
    return " ".join(
        f"--{name.replace('_', '-')}" + f" {value}" * (value is not True)
        for name, value in options.items()
        if name != "start"
        and value is not None
        and value is not False
        and (name, value) != ("method", "auto")
    )


def fusion_scene(
    echo: Side,
    scan: Side,
    placements: Sequence[Placement],
    sequence: Image,
    tracked: Iterable[Placement] = (),
) -> Pictures:
    """The first placement is the result. Those that are `tracked` are of each frame of the `sequence`."""
    (cone, doubt), (whole, shown, scan_doubt) = together(
        lambda: _field_of_view(echo.image), lambda: _whole_scan(scan.image)
    )
    if withheld := doubt or scan_doubt:
        return Pictures(None, withheld)
    result, grid, in_view = placements[0], echo.image.grid, Image(cone.view(np.uint8), echo.image.grid)
    points, tracked = points_in(in_view), list(tracked)
    allowance = ALLOWANCE * (0.6 if tracked else 1)

    def pack_scan() -> tuple[dict[str, list[Volume]], tuple[float, float]]:
        near, inside = _around(scan.image, whole, shown, result.rigid(points))
        limits, window = grey_limits(near.volume, inside)
        volumes = {
            "scan": [
                pack(whole, shown, limits, (0.3 if whole is scan.image else 0.1) * allowance, quality=90)
            ]
        }
        if whole is not scan.image:
            volumes["scan"].insert(0, pack(near, inside, limits, 0.24 * allowance))
        if not scan.contours:
            volumes["edges"] = [pack(_grey_edges(near, inside), None, (0, 1), 0.1 * allowance)]
        return volumes | {"cone": [pack_cone(in_view)]}, window

    (grey, echo_window), (volumes, scan_window) = together(
        lambda: pack_grey(echo.image, cone, 0.48 * allowance), pack_scan
    )
    layers = {
        "echo": grey_layer("Echo", echo_window),
        "scan": grey_layer("Scan", scan_window, True),
        "cone": CONE,
    }
    layers |= {} if scan.contours else {"edges": _EDGES}
    for name, side in ("scan", scan), ("echo", echo):
        if side.contours:
            layers |= contour_layers(side.contours.names, _GROUPS[name], name, in_scan=name == "scan")
            leads = {f"{name} {label}": lead for label, lead in side.contours.leads.items()}
            volumes |= pack_contours(leads, 0.05 * allowance)

    states = [_state(placement, grid, _WARP_POINTS[0]) for placement in placements]
    states[0]["volumes"] = volumes | {"echo": [grey]}
    absent: dict[str, list[Volume]] = {key: [] for key in layers if key.startswith("echo ")}
    for index, placement in enumerate(tracked):
        frame, _ = pack_grey(sequence.frame(index), cone, (ALLOWANCE - allowance) / len(tracked))
        states.append(_state(placement, grid, _WARP_POINTS[1]))
        states[-1].update({"frame": index, "volumes": absent | {"echo": [frame]}})
    viewers = _viewers(echo, scan, result.rigid, points, layers)
    return Pictures(Scene(layers=layers, states=states, viewers=viewers, unit="mm", is_located=True))


def _viewers(
    echo: Side, scan: Side, rigid: Affine, points: np.ndarray, layers: dict[str, Layer]
) -> dict[str, Viewer]:
    """For picking, each image is shown as its own model has the heart, since the result may be wrong."""
    framings = {}
    for name, (image, contours), around, to_patient in (
        ("main", echo, points, rigid),
        ("echo", echo, points, None),
        ("scan", scan, scan.image.grid.corners, Affine()),
    ):
        framings[name] = [own_framing(image.grid, around, to_patient)]
        if contours and contours.axes is not None:
            near = contours.middle + (points - points.mean(axis=0)) if name == "scan" else around
            framings[name].insert(
                0, heart_framing(contours.axes, contours.middle, image.grid, near, to_patient)
            )
            framings[name][1]["position"] = contours.middle.tolist()
    names = dict.fromkeys(layer["group"] for layer in layers.values() if "group" in layer)
    return {
        "main": Viewer(
            framings=framings["main"], views=_VIEWS, groups={name: not at for at, name in enumerate(names)}
        ),
        "echo": Viewer(framings=framings["echo"], views=[View(name="Echo", under="echo")], groups={}),
        "scan": Viewer(framings=framings["scan"], views=_VIEWS[1:2], groups={}, in_scan=True),
    }


def _state(placement: Placement, echo: Grid, count: int) -> State:
    name, note, rigid, transform = placement
    if isinstance(transform, Affine):
        return State(name=name, note=note, volumes={}, matrix=transform.matrix.tolist())
    lattice = echo.with_step(echo.step * echo.size / count)
    shifts = (transform(lattice.points()) - rigid(lattice.points())).T.reshape(3, *lattice.shape)
    warp = [pack_whole(Image(along, lattice), None, (along.min(), along.max()), None) for along in shifts]
    return State(name=name, note=note, volumes={}, matrix=rigid.matrix.tolist(), warp=warp)


def _field_of_view(echo: Image) -> tuple[np.ndarray, str | None]:
    return (cone := find_cone(echo)), doubt_about_cone(echo, cone)


def _whole_scan(scan: Image) -> tuple[Image, np.ndarray, str | None]:
    """Small enough to store, with its field of view: a scan can have text burned in too."""
    if scan.volume.size > _WHOLE_SCAN:
        step = (scan.grid.step.prod() * scan.volume.size / _WHOLE_SCAN) ** (1 / 3)
        volume, grid = shrink(scan.volume, scan.grid, step)
        scan = scan if grid.size == scan.grid.size else Image(volume, grid)
    return scan, *_field_of_view(scan)


def _around(scan: Image, whole: Image, shown: np.ndarray, points: np.ndarray) -> tuple[Image, np.ndarray]:
    """The box of the scan that holds some points, and the part of it that may be shown."""
    indices = scan.grid.to_indices(points)
    low, high = np.clip([indices.min(axis=0) - 2, indices.max(axis=0) + 3], 0, scan.grid.size).astype(int)
    if (high - low < 3).any():
        return whole, shown
    box = box_between(low, high)
    near = Image(scan.volume[box], scan.grid.cropped(box))
    near = near if whole is scan else Image(*shrink(near.volume, near.grid, 0.8))
    return near, resample(shown, whole.grid, near.grid, nearest=True, outside=None).view(bool)


def _grey_edges(scan: Image, shown: np.ndarray) -> Image:
    """The steepest quarter of the scan's slopes, on a scale that never quite saturates."""
    step = float((scan.grid.step * scan.grid.size).prod() ** (1 / 3) / 100)
    (grey, grid), (inside, _) = (shrink(volume, scan.grid, step) for volume in (scan.volume, shown))
    slopes = gradient(gaussian(grey, 1.2 * grid.step.min() / grid.step[::-1]))
    slopes, inner = (
        magnitude(slopes / grid.step.astype(np.float32)[:, None, None, None]),
        erode(inside > 0.99, 2),
    )
    steep = float(np.quantile(slopes[inner][::5], 0.75)) if inner.any() else 0
    return Image(inner * (2 * slopes / (slopes + (steep or 1)) - 0.76), grid)
