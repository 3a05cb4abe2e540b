"""A 3D sector scanner. The image is formed along its beams, then converted to a Cartesian grid."""

from __future__ import annotations

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, Chain, Transform, rotation
from sonofuse.filters.resample import resample
from sonofuse.filters.smooth import gaussian
from sonofuse.simulation.body import Acquisition, Body
from sonofuse.simulation.canvas import LEFT_BLOOD, RIGHT_BLOOD, Material, table
from sonofuse.simulation.fields import random_warp, smooth_noise

VIEWS = {"apical": 0.6, "parasternal": 0.12, "transoesophageal": 0.28}
"""Each view, and how often it is drawn."""


def _from_beams(samples: np.ndarray) -> np.ndarray:
    """From (azimuth, elevation, range) to the probe's space, where z is depth."""
    azimuth, elevation, distance = samples.T
    rays = np.column_stack([np.tan(azimuth), np.tan(elevation), np.ones_like(azimuth)])
    return rays * (distance / np.linalg.norm(rays, axis=1))[:, None]


def _to_beams(points: np.ndarray) -> np.ndarray:
    x, y, z = points.T
    return np.column_stack([np.arctan2(x, z), np.arctan2(y, z), np.sqrt(x * x + y * y + z * z)])


def scan_echo(
    body: Body,
    rng: np.random.Generator,
    spacing: float = 1.0,
    *,
    view: str | None = None,
    half_angle: float | None = None,
    flaws: float | None = None,
    missing_wall: bool | None = None,
    strain: float = 0.0,
    speckle: np.random.Generator | None = None,
) -> Acquisition:
    """An 8-bit echo in the probe's coordinates. What is not given is drawn at random.

    `half_angle` is in degrees. `flaws` runs from 0, an ideal window, to 1, with heavy shadow and clutter.
    `strain` deforms the body by that many mm on average. `speckle` draws the scatterers, in place of `rng`.
    """
    u = rng.uniform
    placement, depth = _place_probe(body, view or str(rng.choice(list(VIEWS), p=list(VIEWS.values()))), rng)
    angles = np.radians([half_angle] * 2 if half_angle else rng.triangular(22, 39, 46) + u(-3, 3, 2))
    warp = [random_warp(body.pose.centre, 55, strain, rng)] if strain else []
    to_body: Transform = Chain((placement, *warp))

    size = (*(2 * angles / np.radians(0.75 * spacing)).astype(int), int(depth / (0.65 * spacing)))
    steps = np.array([*(2 * angles), depth]) / size
    beams = Grid(size, tuple(steps), np.array([*-angles, 0]) + steps / 2)
    counted = Grid(size, (1, 1, 1))  # `detail` then counts samples, whatever their unit
    tissues = body.tissues_on(
        counted, lambda samples: to_body(_from_beams(Affine(beams.affine)(samples))), detail=8 / spacing
    )
    flaws = u() if flaws is None else flaws
    power = _echo_power(tissues, beams, flaws, u() < 0.45 if missing_wall is None else missing_wall, rng)
    grey = _display(_speckle(power, beams, speckle or rng), rng)

    extent = np.array([*(2 * depth * np.sin(angles)), depth])
    grid = Grid(tuple(extent / spacing + 2), (spacing,) * 3, np.array([*(-extent[:2] / 2), 0]))
    voxels = resample(grey, beams, grid, _to_beams, detail=4).astype(np.uint8)
    image = Image(voxels, grid, modality="us")
    return Acquisition.from_tissues(body, image, body.tissues_on(grid, to_body), placement, to_body)


def _place_probe(body: Body, view: str, rng: np.random.Generator) -> tuple[Affine, float]:
    """The probe's pose and the depth of the image. The operator aims at the LV, but not exactly."""
    pose, u = body.pose, rng.uniform
    apex, base = pose.frame.inverse()(body.landmarks[:2])
    scale = max(pose.size, 45) / 62
    if view == "apical":
        probe = apex + scale * np.array([*rng.normal(0, 7, 2), -u(10, 42)])
        target, beyond = scale * np.array([*rng.normal((3, 0), 6), 0]), base[2] + scale * u(8, 65)
    elif view == "parasternal":
        around = rng.normal(0.6, 0.35)
        probe = np.array([np.cos(around), np.sin(around), u(-0.2, 0.35)]) * scale * u(70, 100)
        target, beyond = scale * rng.normal((0, 0, 8), 8), scale * u(45, 85)
    else:
        probe = base + scale * np.array([*rng.normal((0, -8), 15), u(30, 62)])
        target, beyond = scale * rng.normal((4, 0, 0), 9), -apex[2] + scale * u(-25, 25)
    distance = np.linalg.norm(target - probe)
    forward = (target - probe) / distance
    side = np.cross(forward, rng.normal(size=3))
    side /= np.linalg.norm(side)
    axes = np.column_stack([side, np.cross(forward, side), forward])
    return pose.frame @ Affine.from_linear(axes, probe), float(distance + beyond)


def _echo_power(
    tissues: np.ndarray, beams: Grid, flaws: float, missing_wall: bool, rng: np.random.Generator
) -> np.ndarray:
    """The mean power of each sample, ordered (range, elevation, azimuth), where myocardium is about 1."""
    u, step = rng.uniform, beams.step[2]
    counted = Grid(beams.size, (*np.degrees(beams.step[:2]) * 1.4, step))  # millimetres at mid-depth
    blood = (*LEFT_BLOOD, *RIGHT_BLOOD)
    around, variety = u(-5, 9), u(0.5, 3) + 3 * flaws
    decibels = table({}, around) + rng.normal(0, variety, len(Material)).astype(np.float32)
    decibels[[Material.MYOCARDIUM, Material.THIN_WALL]] = 0, u(-1, 5)
    decibels[[Material.VALVE, Material.LV_LEAFLET, Material.PERICARDIUM]] = (
        u(0, 9),
        u(-8, 6),
        around + u(0, 10) * flaws,
    )
    decibels[list(blood)] = -u(13, 32)
    trabeculae = [Material.LV_MUSCLE, Material.RV_MUSCLE, Material.LV_MESH, Material.RV_MESH]
    decibels[trabeculae] = u(-9, 1) - np.array([0, 0, 8, 10]) if u() < 0.5 else decibels[Material.LV]
    decibels[Material.LUNG] -= u(0, 22) * flaws
    power = (10 ** (decibels / 10))[tissues]

    # A boundary reflects only as far as it faces the beam, which its slope along the beam measures.
    impedance = table({blood: 0, Material.PERICARDIUM: 1 + u(0, 1.5), Material.LUNG: 1 + 2 * flaws}, 1)
    impedance[[*trabeculae, Material.LV_LEAFLET]] = 0
    slope = np.gradient(gaussian(impedance[tissues], 1.3 / counted.step[::-1]), step, axis=0)
    power += u(10, 200) * slope * slope

    # What the gain control does not make up for: gas and bone cast shadows, and blood enhances.
    gas = u(0, 1.5) * flaws**2
    loss = table({(Material.LUNG, Material.AIR): gas, Material.BONE: gas / 4, blood: -u(0, 0.05)})[tissues]
    loss[: int(12 / step)] = 0  # the probe is pressed into a window
    ranges = (np.arange(len(power), dtype=np.float32) + 0.5)[:, None, None] * np.float32(step)
    gain = -gaussian(np.cumsum(loss, axis=0) * step, (0, 1.5, 1.5)) + rng.normal(-0.02, 0.04) * (ranges - 70)
    gain += (0.5 + 3.5 * flaws) * smooth_noise(counted, u(20, 50), rng) + _shadows(
        beams, flaws, missing_wall, rng
    )
    power *= np.exp(np.float32(0.23) * gain, dtype=np.float32)

    side_lobes = u(0, 0.12) * flaws * gaussian(power, np.array([0, 6, 6]) / counted.step[::-1])
    clutter = 10 ** u(-1.2, 1.2) * flaws * np.exp(-ranges / u(6, 20))
    floor = 10 ** ((u(-32, -20) + 16 * flaws * u(0.3, 1) + u(-0.03, 0.05) * (ranges - 70)) / 10)
    return power + side_lobes + (clutter + floor).astype(np.float32)


def _shadows(beams: Grid, flaws: float, missing_wall: bool, rng: np.random.Generator) -> np.ndarray:
    """The loss in dB of each beam: behind ribs, towards the rim, and over a whole side behind the lung."""
    u = rng.uniform
    across = beams.cropped((slice(1), slice(None), slice(None))).points()[:, :2]
    loss = u(0, 8) * flaws * (across**2).sum(axis=1) / 0.5
    for _ in range(rng.poisson(1.5 * flaws + 0.3)):
        loss += u(5, 22) * np.exp(-(((across - u(-0.6, 0.6, 2)) / u(0.05, 0.2, 2)) ** 2).sum(axis=1))
    if missing_wall:
        side = across @ rotation((0, 0, u(0, 2 * np.pi)))[0, :2]
        loss += u(12, 35) / (1 + np.exp((u(0, 0.25) - side) / u(0.015, 0.08)))
    return -loss.reshape(beams.shape[1:]).astype(np.float32)


def _speckle(power: np.ndarray, beams: Grid, rng: np.random.Generator) -> np.ndarray:
    """Random scatterers, summed with their phases under the point-spread function."""
    lateral = np.radians(rng.uniform(0.6, 1.7))
    sigma = np.array([rng.uniform(0.5, 1.1), lateral, lateral]) / beams.step[::-1]
    amplitude = np.sqrt(power)
    parts = [gaussian(amplitude * rng.standard_normal(power.shape, np.float32), sigma) for _ in range(2)]
    return gaussian(parts[0] ** 2 + parts[1] ** 2, 0.6 * sigma)


def _display(power: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Log compression to grey levels from 1 to 255."""
    decibels = 10 * np.log10(power + np.float32(1e-12))
    low, high = np.percentile(decibels[::3, ::3, ::3], (3, 99.7)) + rng.uniform((-12, -2), (4, 6))
    return 1 + 254 * np.clip((decibels - float(low)) / float(high - low), 0, 1) ** rng.uniform(0.9, 1.7)
