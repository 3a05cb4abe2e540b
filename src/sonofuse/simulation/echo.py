"""Sector scanners, 3D and 2D. The image is formed along the beams, then converted to a Cartesian grid."""

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, Chain, Transform
from sonofuse.filters.resample import resample
from sonofuse.simulation import acoustics
from sonofuse.simulation.body import Acquisition, Body
from sonofuse.simulation.fields import random_warp
from sonofuse.simulation.probe import FROM_OESOPHAGUS, PLANES, VIEWS, aim_plane, aim_probe

_DOWN_THE_SCREEN = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]], float)  # a 2D image's rows go deeper


def scan_echo(
    body: Body,
    rng: np.random.Generator,
    spacing: float = 1.0,
    *,
    view: str | None = None,
    flat: bool = False,
    half_angle: float | None = None,
    flaws: float | None = None,
    missing_wall: bool | None = None,
    strain: float = 0.0,
    speckle: np.random.Generator | None = None,
) -> Acquisition:
    """An 8-bit echo in the probe's coordinates. What is not given is drawn at random.

    `view` is one of `VIEWS`, or of `PLANES` with `flat`, which gives a 2D image. `half_angle` is in degrees.
    `flaws` runs from 0, an ideal window, to 1, with heavy shadow and haze. `strain` deforms the body by that many mm
    on average. `speckle` draws the scatterers, in place of `rng`.
    """
    u, view = rng.uniform, view or str(rng.choice(list(VIEWS), p=list(VIEWS.values())))
    placement, depth = (aim_plane if view in PLANES else aim_probe)(body, view, rng)
    angles = np.radians([half_angle] * 2 if half_angle else rng.triangular(22, 39, 46) + u(-3, 3, 2))
    warp = [random_warp(body.pose.centre, 55, strain, rng)] if strain else []
    to_body: Transform = Chain((placement, *warp))

    size = (*(2 * angles / np.radians(0.75 * spacing)).astype(int), int(depth / (0.65 * spacing)))
    steps = np.array([*(2 * angles), depth]) / size
    beams = Grid(size, tuple(steps), np.array([*-angles, 0]) + steps / 2)
    extent = np.array([*(2 * depth * np.sin(angles)), depth])
    grid = Grid(tuple(extent / spacing + 2), (spacing,) * 3, np.array([*(-extent[:2] / 2), 0]))
    if flat:
        beams = Grid((size[0], 1, size[2]), beams.spacing, beams.origin * (1, 0, 1))
        grid = Grid(grid.size[::2], grid.spacing, grid.origin * (1, 0, 1), _DOWN_THE_SCREEN)

    clear = view in FROM_OESOPHAGUS and u() < 0.75  # no ribs, lung or chest wall lie in the way
    flaws = u(0, 0.5 if clear else 1) if flaws is None else flaws
    missing_wall = u() < (0.15 if clear else 0.35) if missing_wall is None else missing_wall
    tissues, septal = _anatomy_along(beams, body, to_body, 8 / spacing, rng)
    power = acoustics.echo_power(tissues, septal, acoustics.Beams(beams), flaws, missing_wall, clear, rng)
    width = u(0.3, 0.8) if flat else u(0.45, 1.3)  # a 3D probe trades sharpness for its volume rate
    grey = acoustics.display(acoustics.speckle(power, acoustics.Beams(beams), width, speckle or rng), rng)
    image = Image(resample(grey, beams, grid, _to_beams, detail=4).astype(np.uint8), grid, modality="us")
    return Acquisition.from_tissues(body, image, body.tissues_on(grid, to_body), placement, to_body)


def _anatomy_along(
    beams: Grid, body: Body, to_body: Transform, detail: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The tissue at each sample, and how far it lies towards the septum and the inferior wall, from 0 to 1."""
    counted = Grid(beams.size, (1, 1, 1))  # `detail` then counts samples, whatever their unit

    def in_body(samples: np.ndarray) -> np.ndarray:
        return to_body(_from_beams(Affine(beams.affine)(samples)))

    coarse, brightest = counted.with_step(detail / 2), rng.normal(-0.6, 0.5)
    x, y, z = body.pose.frame.inverse()(in_body(coarse.points())).T / body.pose.size
    facing = np.cos(np.arctan2(y, x) - brightest)
    septal = np.interp(facing, (-0.4, 0.5), (0, 1)) * np.interp(z, (-0.75, rng.uniform(-0.5, 0)), (0, 1))
    septal = np.maximum(septal, np.interp(z, (0.4, 0.8), (0, 0.7)))  # little fades around the atria
    return (
        body.tissues_on(counted, in_body, detail=detail),
        resample(septal.reshape(coarse.shape).astype(np.float32), coarse, counted, outside=None),
    )


def _from_beams(samples: np.ndarray) -> np.ndarray:
    """From (azimuth, elevation, range) to the probe's space, where z is depth."""
    azimuth, elevation, distance = samples.T
    rays = np.column_stack([np.tan(azimuth), np.tan(elevation), np.ones_like(azimuth)])
    return rays * (distance / np.linalg.norm(rays, axis=1))[:, None]


def _to_beams(points: np.ndarray) -> np.ndarray:
    x, y, z = points.T
    return np.column_stack([np.arctan2(x, z), np.arctan2(y, z), np.sqrt(x * x + y * y + z * z)])
