"""What a viewer shows: layers of volumes, the states that they can be in, and ways to look at them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

from sonofuse.core.grid import Grid, some_voxels
from sonofuse.core.image import Image
from sonofuse.core.parallel import thread_map
from sonofuse.core.transforms import Affine
from sonofuse.report.viewer.volumes import Scale, Volume, grey_limits, pack

ALLOWANCE = 4.4e6
"""Characters of pictures, which keep a page under 5 MB."""
_MOST_FRAMES = 40

# Each plane's directions to the right and down in the heart's frame, and what lies left, right, up and down.
_HEART_PLANES = {
    "Short axis": ((-1, 0, 0), (0, -1, 0), ("septal", "lateral", "anterior", "inferior")),
    "Four chambers": ((-0.95, 0.31, 0), (0, 0, 1), ("septal", "lateral", "apex", "base")),
    "Outflow tract": ((0.81, 0.58, 0), (0, 0, 1), ("inferolateral", "anteroseptal", "apex", "base")),
}


class Layer(TypedDict):
    name: str
    kind: Literal["values", "classes", "contour", "ridge", "cone"]
    """A contour is drawn where its volume is 0, and a ridge along its crests."""
    colours: Sequence[str]
    """From low to high; or one for each class from 1; or the line's."""
    window: NotRequired[Sequence[float]]
    names: NotRequired[Sequence[str]]
    """Of the classes."""
    group: NotRequired[str]
    """Lines are shown and hidden by the group."""
    in_scan: NotRequired[bool]
    """Whether it lies in the scan's space, to which a state's transform leads."""


class State(TypedDict):
    """A frame, or one pose of the scan."""

    name: str
    volumes: dict[str, list[Volume]]
    """For each layer, finest first. A layer that it lacks is taken from the first state."""
    frame: NotRequired[int]
    note: NotRequired[str]
    matrix: NotRequired[list[list[float]]]
    warp: NotRequired[list[Volume]]
    """What a deformation adds to the matrix, along x, y and z."""


class Plane(TypedDict):
    name: str
    right: list[float]
    down: list[float]
    sides: list[str]
    """What lies left, right, up and down."""


class Framing(TypedDict):
    name: str
    planes: list[Plane]
    position: list[float]
    """Where the crosshair starts."""
    centre: list[float]
    extent: list[float]
    """The width and height of a picture."""


class View(TypedDict):
    name: str
    under: str
    over: NotRequired[str]
    mix: NotRequired[Literal["tint", "beyond", "blend", "squares"]]


class Viewer(TypedDict):
    framings: list[Framing]
    views: list[View]
    """One key flips between the first two."""
    groups: dict[str, bool]
    """Of lines, and whether each is shown at first."""
    in_scan: NotRequired[bool]


class Scene(TypedDict):
    layers: dict[str, Layer]
    states: list[State]
    viewers: dict[str, Viewer]
    """`main`, and for picking points `echo` and `scan`."""
    unit: str
    is_located: bool
    """Whether its points are the images' own."""


class Pictures(NamedTuple):
    scene: Scene | None
    withheld: str | None = None
    """Why there is none, if it could show a name."""


def grey_layer(name: str, window: Sequence[float], in_scan: bool = False) -> Layer:
    return Layer(name=name, kind="values", colours=("#000000", "#ffffff"), window=window, in_scan=in_scan)


def pack_grey(image: Image, shown: np.ndarray | None, allowance: float) -> tuple[Volume, tuple[float, float]]:
    """With the window to show it in."""
    limits, window = grey_limits(image.volume, shown)
    return pack(image, shown, limits, allowance), window


def pack_contours(leads: Mapping[str, Image], allowance: float) -> dict[str, list[Volume]]:
    """From volumes between -1 and 1 that are positive inside."""
    return {
        key: [pack(lead, None, (-1, 1), allowance / len(leads), quality=90)] for key, lead in leads.items()
    }


def own_framing(grid: Grid, points: np.ndarray, to_patient: Affine | None = None) -> Framing:
    """Along an image's axes, around some points. Without `to_patient`, its header gives no patient directions."""
    axes, triangle = np.linalg.qr(grid.direction)
    axes = (axes * np.sign(np.diag(triangle))).T
    planes = [
        _plane(
            f"Across {'xyz'[3 - u - v]}" if grid.ndim == 3 else "The image",
            axes[u],
            axes[v],
            sides,
            to_patient,
        )
        for u, v in ((0, 1), (0, 2), (1, 2))[: 1 if grid.ndim == 2 else 3]
        for sides in [[sign + "xyz"[axis] for axis in (u, v) for sign in "−+"]]
    ]
    return _around("The image's axes", planes, points, points.mean(axis=0), grid)


def heart_framing(
    axes: np.ndarray, position: np.ndarray, grid: Grid, points: np.ndarray, to_patient: Affine | None
) -> Framing:
    """The standard planes of a heart, whose `axes` point to the right ventricle, the front and the base."""
    planes = [
        _plane(name, axes @ right / np.linalg.norm(right), axes @ down, sides, to_patient)
        for name, (right, down, sides) in _HEART_PLANES.items()
    ]
    return _around("The heart's axes", planes, points, position, grid)


def frame_states(
    first: int, count: int, state: Callable[[int, float], dict[str, list[Volume]]]
) -> list[State]:
    """The `first` frame in detail, then others evenly spread. `state` packs a frame within an allowance."""
    others = sorted(
        set(np.linspace(0, count - 1, min(count, _MOST_FRAMES)).round().astype(int).tolist()) - {first}
    )
    shares = {first: 0.4 if others else 1} | {index: 0.6 / len(others) for index in others}
    states = [State(name=f"Frame {i}", volumes=state(i, share * ALLOWANCE)) for i, share in shares.items()]
    return [one | {"frame": index} for one, index in zip(states, shares, strict=True)] if others else states


def maps_scene(
    layers: dict[str, Layer],
    images: Mapping[str, Image],
    shown: np.ndarray,
    views: Iterable[View],
    scales: Mapping[str, Scale] | None = None,
) -> Scene:
    """Images or sequences on one grid, each within its layer's window, and blank where they are not `shown`.

    The one named `image` gets the most detail, and all its values.
    """
    first = next(iter(images.values()))
    cone = Image(shown.view(np.uint8), first.grid)

    def volumes(index: int, allowance: float) -> dict[str, list[Volume]]:
        frames = {key: image.frame(index) for key, image in images.items()}

        def packed(key: str) -> list[Volume]:
            layer, share = layers[key], allowance * (0.45 if key == "image" else 0.4 / len(images))
            scale = scales[key] if scales else None
            if layer["kind"] == "classes":
                return [pack(frames[key], shown, (0, 255), share / 3, labels=True)]
            limits: Any = grey_limits(frames[key].volume, shown)[0] if key == "image" else layer["window"]
            return [
                pack(frames[key], shown, limits, share, quality=80 if key == "image" else 90, scale=scale)
            ]

        return dict(zip(frames, thread_map(packed, frames), strict=True))

    states = frame_states(0, first.frames, volumes)
    states[0]["volumes"]["cone"] = [pack_cone(cone)]
    framing = own_framing(first.grid, points_in(cone))
    return Scene(
        layers=layers | {"cone": CONE},
        states=states,
        viewers={"main": Viewer(framings=[framing], views=list(views), groups={})},
        unit="mm" if first.grid.spacing else "pixels",
        is_located=True,
    )


CONE = Layer(name="Field of view", kind="cone", colours=())


def pack_cone(cone: Image) -> Volume:
    return pack(cone, None, (0, 1), 0.03 * ALLOWANCE)


def points_in(mask: Image) -> np.ndarray:
    """A few thousand of its points, or else the grid's corners."""
    voxels = some_voxels(mask.volume, 40)
    return mask.grid.to_points(voxels[:, ::-1]) if len(voxels) else mask.grid.corners


def _plane(
    name: str, right: np.ndarray, down: np.ndarray, sides: Sequence[str], to_patient: Affine | None
) -> Plane:
    if to_patient:
        towards = np.array([-right, right, -down, down]) @ to_patient.linear.T
        letters = ["RAILPS"[np.append(-way, way).argmax()] for way in towards]
        sides = [f"{side} ({letter})" for side, letter in zip(sides, letters, strict=True)]
    return Plane(name=name, right=right.tolist(), down=down.tolist(), sides=list(sides))


def _around(name: str, planes: list[Plane], points: np.ndarray, position: np.ndarray, grid: Grid) -> Framing:
    """The pictures of a volume are square, and of one scale."""
    axes = np.array([planes[0]["right"], planes[0]["down"], np.cross(planes[0]["right"], planes[0]["down"])])
    low, high = (points @ axes.T).min(axis=0), (points @ axes.T).max(axis=0)
    extent = 1.08 * (high - low) + grid.step.min()
    width, height = np.maximum(extent[:2], extent[:2].max() / 2) if grid.ndim == 2 else [extent.max()] * 2
    centre = (low + high) / 2 @ axes
    return Framing(
        name=name,
        planes=planes,
        position=position.tolist(),
        centre=centre.tolist(),
        extent=[float(width), float(height)],
    )
