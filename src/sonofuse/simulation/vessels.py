"""The atria with their veins and appendages, and the great arteries."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sonofuse.core.transforms import random_rotation
from sonofuse.simulation.canvas import Canvas, Material
from sonofuse.simulation.proportions import Proportions
from sonofuse.simulation.valves import Valves


@dataclass(frozen=True, eq=False)
class Tube:
    blood: Material
    path: np.ndarray
    radii: np.ndarray

    def paint(
        self, canvas: Canvas, tissue: Material, grow: float = 0, over: Iterable[Material] = Material
    ) -> None:
        canvas.tube(tissue, self.path, self.radii + grow, over)


@dataclass(frozen=True, eq=False)
class Pouch:
    blood: Material
    centre: np.ndarray
    radii: np.ndarray
    axes: np.ndarray
    floor: float
    """The height of its valve, below which there is none of it."""

    def paint(
        self, canvas: Canvas, tissue: Material, grow: float = 0, over: Iterable[Material] = Material
    ) -> None:
        canvas.ellipsoid(tissue, self.centre, self.radii + grow, self.axes, over, (self.floor - grow, np.inf))


type Pool = list[Tube | Pouch]
"""Parts that open into each other. The last is painted over the rest."""


def left_atrium(heart: Proportions, valves: Valves, rng: np.random.Generator) -> Pool:
    u = rng.uniform
    radius = rng.triangular(19, 26, 39) * (1 + 0.1 * heart.contraction)
    centre = valves.mitral.centre + rng.normal((5, 1, radius * u(0.75, 1.1)), (4, 4, 1))
    # The left upper and lower pulmonary veins, then the right ones.
    outwards = (-0.75, 0.6, 0.3), (-0.95, -0.2, 0.25), (0.7, 0.05, 0.7), (0.15, -0.6, 0.8)
    veins = [
        _tube(Material.VESSEL, centre + np.outer((0.6, 1.3, 2.3), way) * radius + (0, 0, 5), (8.5, 7, 5), rng)
        for way in np.array(outwards)
    ]
    mouth = centre + radius * np.array([-0.4, 0.7, -0.3])
    appendage = _tube(Material.LA, mouth + np.outer((0, 0.6, 1), (-2, 20, -12)) * u(0.5, 1.3), (9, 7, 4), rng)
    return [*veins, appendage, *_pouches(Material.LA, centre, radius, 0, rng)]


def right_atrium(heart: Proportions, valves: Valves, rng: np.random.Generator) -> Pool:
    u, valve, outer = rng.uniform, valves.tricuspid, heart.outer
    radius = (rng.triangular(12, 18, 26) + 0.17 * heart.rv_width) * (1 + 0.12 * heart.contraction)
    centre = valve.centre + rng.normal((3, 4, radius * u(0.7, 1.05)), (3, 3, 1))
    superior = _tube(
        Material.CAVA, centre + np.array([(0, 5, 10), (2, 20, 35), (0, 60, 72)]), (11, 10, 9), rng
    )
    inferior = _tube(
        Material.CAVA, centre + np.array([(-8, -12, 5), (-14, -40, 0), (-14, -85, -38)]), 11, rng
    )
    groove = [centre - (15, 15, 10), (0.25 * outer, -0.95 * outer, 6), (-0.6 * outer, -0.7 * outer, 9)]
    appendage = centre + radius * np.array([(0.2, 0.4, 0), (0.55, 1.0, -0.15), (0.55, u(1, 1.5), -0.3)])
    return [
        superior,
        inferior,
        _tube(Material.CAVA, groove, (5.5, 4, 3), rng),
        _tube(Material.RA, appendage, (15, 11, 6), rng),
        # It always reaches the left atrium, and so makes the septum.
        _tube(Material.RA, [centre, (0.45 * outer + 10, -10, 22)], (0.7 * radius, 16), rng),
        *_pouches(Material.RA, centre, radius, valve.centre[2], rng),
    ]


def aorta(valves: Valves, rng: np.random.Generator) -> Pool:
    valve = valves.aortic
    start, radius = valve.along(1.6 * valve.radius), valve.radius * rng.uniform(1.1, 1.5)
    steps = [(0, 0, 0), 17 * valve.axes[:, 2], (8, 17, 14), (-1, 18, 16), (-24, 14, 22), (-40, -12, 14)]
    path = start + np.cumsum(steps, axis=0)
    path[2:] += rng.normal(0, 4, 3)
    radii = np.array([1.05 * valve.radius, radius, radius, radius, 0.85 * radius, 0.8 * radius])
    return [Tube(Material.VESSEL, path[3:], radii[3:]), Tube(Material.AORTA, path[:4], radii[:4])]


def pulmonary_artery(valves: Valves, rng: np.random.Generator) -> Pool:
    """The right branch passes between the aorta and the left atrium's roof."""
    valve = valves.pulmonary
    fork = valve.along(18) + rng.normal((-8, -3, 26), 3)
    return [
        _tube(Material.CAVA, fork + np.array([(0, 0, 0), (-22, 5, 14), (-45, -8, 18)]), 10, rng),
        _tube(Material.CAVA, fork + np.array([(0, 0, 0), (19, -24, 12), (45, -48, 30)]), 10, rng),
        Tube(
            Material.PULMONARY,
            np.array([valve.centre, valve.along(18), fork]),
            valve.radius * np.array([1, 1.1, 1.1]),
        ),
    ]


def _tube(blood: Material, path: ArrayLike, radii: ArrayLike, rng: np.random.Generator) -> Tube:
    points = np.asarray(path, float)
    return Tube(blood, points + rng.normal(0, 2.5, points.shape), np.multiply(radii, rng.uniform(0.75, 1.25)))


def _pouches(
    blood: Material, centre: np.ndarray, radius: float, floor: float, rng: np.random.Generator
) -> Pool:
    """Two ellipsoids make a less regular chamber than one."""
    return [
        Pouch(
            blood,
            centre + rng.normal(0, 2.5, 3),
            radius * rng.uniform(0.75, 1.2, 3),
            random_rotation(rng),
            floor,
        )
        for _ in range(2)
    ]
