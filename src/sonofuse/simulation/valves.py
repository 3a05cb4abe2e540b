"""The four valves: where they lie, and their leaflets, hinges and calcium."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sonofuse.core.transforms import rotation
from sonofuse.simulation.canvas import Canvas, Material, table
from sonofuse.simulation.proportions import Proportions

_LEFT_CAVITY = (Material.LV, Material.LV_MESH, Material.LV_MUSCLE)
_RIGHT_CAVITY = (Material.RV, Material.RV_MESH, Material.RV_MUSCLE)
_SOLID = (Material.THIN_WALL, Material.HEART_FAT, Material.PERICARDIUM)


class Valve(NamedTuple):
    centre: np.ndarray
    radius: float
    axes: np.ndarray
    """The last column points away from the ventricle."""

    def along(self, distance: float) -> np.ndarray:
        return self.centre + distance * self.axes[:, 2]


@dataclass(frozen=True, eq=False)
class Valves:
    mitral: Valve
    tricuspid: Valve
    aortic: Valve
    pulmonary: Valve

    @classmethod
    def draw(cls, heart: Proportions, rv_top: float, rng: np.random.Generator) -> Valves:
        """Placed as in the mean heart of Rodero et al. (2021): the aortic root is wedged between the others."""
        u, r, outer = rng.uniform, heart.radius, heart.outer
        around, annulus, root = rng.normal(0.62, 0.14), (5 + 0.44 * r) * u(0.88, 1.15), u(10, 15)
        forward = rotation((0, 0, around))
        mitral = Valve(np.array([*(-0.13 * r * forward[:2, 0]), 0]), annulus, forward)
        centre = mitral.centre + (0.85 * annulus + u(0.7, 1.05) * root) * forward[:, 0] + (0, 0, u(0, 7))
        leaning = rotation((0, 0, around + rng.normal(0, 0.17))) @ rotation((0, rng.normal(0.88, 0.16), 0))
        inflow = np.array([0.9 * outer + 0.38 * heart.rv_width, -u(0.2, 0.45) * outer, rv_top])
        trunk, side = u(10, 15), around + rng.normal(0.42, 0.1)
        reach = 0.75 * outer + 10 + trunk + u(0, 6)
        return cls(
            mitral,
            Valve(inflow, (5 + 0.33 * heart.rv_width) * u(0.85, 1.15), np.eye(3)),
            Valve(centre, root, leaning),
            Valve(
                np.array([reach * np.cos(side), reach * np.sin(side), u(-10, 8) + 0.2 * (outer - 34)]),
                trunk,
                rotation(rng.normal((-0.5, -0.18, 0), 0.15)),
            ),
        )

    def paint(self, canvas: Canvas, contraction: float, rng: np.random.Generator) -> None:
        """Into chambers that are already there."""
        filling = rng.uniform() < (0.2 if contraction else 0.35)
        _paint_inflow(canvas, self.tricuspid, _RIGHT_CAVITY, Material.RA, Material.RV_LEAFLET, filling, rng)
        _paint_root(canvas, self.aortic, not filling and rng.uniform() < 0.25 + 0.4 * (contraction > 0), rng)
        _paint_inflow(canvas, self.mitral, _LEFT_CAVITY, Material.LA, Material.LV_LEAFLET, filling, rng)
        # The chordae and the papillary muscles' tips glint, mostly on the side away from the septum.
        for _ in range(int(rng.exponential(22))):
            start = rng.normal((-7, 0, -24), (10, 13, 13))
            end = start + rng.normal(0, 4, 3)
            canvas.rod(Material.LV_LEAFLET, start, end, rng.uniform(0.9, 2.2), _LEFT_CAVITY)
        if rng.uniform() < 0.25:
            self._calcify(canvas, rng)

    def _calcify(self, canvas: Canvas, rng: np.random.Generator) -> None:
        """Nodules on the cusps and the root's wall, and along the back of the mitral annulus."""
        u = rng.uniform
        for valve, count, spread, reach, rise in (
            (self.aortic, rng.integers(12), np.pi, (0.2, 1.2), (1, 14)),
            (self.mitral, rng.integers(-6, 10), 0.8, (1.0, 1.25), (-5, 0)),
        ):
            for angle in rng.normal(np.pi, spread, max(int(count), 0)):
                place = np.array(
                    [*(valve.radius * u(*reach) * np.array([np.cos(angle), np.sin(angle)])), u(*rise)]
                )
                canvas.ellipsoid(Material.CALCIUM, valve.centre + valve.axes @ place, u(1.2, 4, 3))


def _paint_inflow(
    canvas: Canvas,
    valve: Valve,
    cavity: tuple[Material, ...],
    atrium: Material,
    leaflet: Material,
    is_open: bool,
    rng: np.random.Generator,
) -> None:
    """An oval mouth from the atrium, and two thin leaflets on a bright hinge."""
    u = rng.uniform
    tissues, x, y, z = canvas.around(valve.centre, 1.15 * valve.radius + 8, valve.axes)
    distance, down = np.hypot(x / np.float32(0.9), y / np.float32(1.1)), -z
    inward = np.float32(valve.radius) - distance
    in_the_way = _SOLID + (Material.MYOCARDIUM,) * (atrium is Material.LA)
    tissues[(inward > 0.2 * down) & (down > -12) & (down <= 0) & _among(in_the_way, tissues)] = atrium
    tissues[(inward > 0) & (down > 0) & (down < 5) & _among((*_SOLID, atrium), tissues)] = cavity[0]
    # The leaflet beside the outflow is the longer. Shut, they are tented into the ventricle; open, they hang.
    longer = x / (distance + np.float32(1e-3))
    slope = np.radians(u(35, 75) + 15 * longer if is_open else u(0, 28) + 6 * longer)
    length = valve.radius * (u(0.6, 1) + 0.3 * longer if is_open else 1.3)
    along = np.clip(inward * np.cos(slope) + down * np.sin(slope), -4, length)
    away = (inward - along * np.cos(slope)) ** 2 + (down - along * np.sin(slope)) ** 2
    tissues[(away < u(0.8, 1.6) ** 2) & _among((*cavity, atrium), tissues)] = leaflet
    hinge = (inward + 3) ** 2 + (down + 2) ** 2 < u(1.5, 4.5) ** 2
    tissues[hinge & _among((*_SOLID, Material.MYOCARDIUM, atrium), tissues)] = Material.ANNULUS


def _paint_root(canvas: Canvas, valve: Valve, is_open: bool, rng: np.random.Generator) -> None:
    """The outflow tract, and three sinuses whose floors are the cusps."""
    u, radius = rng.uniform, valve.radius
    tract = np.array([(0, 0, -25), valve.along(-9) - (0, 0, 4), valve.centre])
    bore = radius * u(0.8, 1.0)
    beside = (Material.LA, Material.RA, Material.HEART_FAT, *_RIGHT_CAVITY)
    canvas.tube(Material.THIN_WALL, tract[1:], bore + u(2, 4), over=beside)
    canvas.tube(
        Material.LV, tract, bore, over=(*_SOLID, Material.MYOCARDIUM, Material.LV_MESH, Material.AORTA)
    )

    tissues, x, y, z = canvas.around(valve.along(0.7 * radius), 1.7 * radius + 3, valve.axes)
    z, bulge, thickness = z + np.float32(0.7 * radius), radius * u(0.88, 1.05), u(0.7, 1.3)
    angles = (u(-0.4, 0.4) + np.array([np.pi / 3, np.pi, -np.pi / 3])).astype(np.float32)
    centres = np.float32(0.48 * radius) * np.array([np.cos(angles), np.sin(angles)]).T
    height = z - np.float32(0.85 * radius)
    nearest, second, _ = np.sort(
        [np.sqrt((x - a) ** 2 + (y - b) ** 2 + height**2) for a, b in centres], axis=0
    )
    distance = np.hypot(x, y)
    wall = (nearest < bulge + u(2, 3.5)) & (z > 0) & ~_among((Material.AORTA, *_LEFT_CAVITY), tissues)
    tissues[wall] = Material.THIN_WALL
    lumen = (nearest < bulge) | ((distance < bore) & (z < 1.5 * radius))
    tissues[lumen & (z > 0)] = Material.AORTA
    if is_open:
        cusps = (np.abs(distance - radius * (1 - u(0.1, 0.45) * z / radius)) < thickness) & (z < 1.2 * radius)
    else:
        floors = (np.abs(nearest - bulge + thickness) < thickness) & (distance < radius) & (height < 0)
        cusps = floors | ((second - nearest < thickness) & (nearest < bulge) & (z < radius * u(0.6, 1.3)))
    tissues[cusps & (tissues == Material.AORTA)] = Material.CUSP


def _among(materials: tuple[Material, ...], tissues: np.ndarray) -> np.ndarray:
    return (table({materials: 1}) > 0)[tissues]
