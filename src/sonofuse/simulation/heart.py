"""A procedural heart, in the millimetres of an adult.

The origin is the middle of the mitral valve. The z axis runs from the apex towards the atria, the x axis
towards the right ventricle and the y axis towards the anterior wall.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sonofuse.core.transforms import rotation
from sonofuse.simulation.canvas import Canvas, Material

# For each kind of heart: how common it is, then ranges at end-diastole for the LV's radius, length and
# wall, and for the RV's width.
KINDS = {
    "normal": (0.36, (21, 31), (70, 102), (5, 10), (20, 42)),
    "dilated": (0.22, (29, 41), (82, 112), (4.5, 9), (16, 42)),
    "hypertrophic": (0.17, (18, 29), (62, 100), (10, 19), (16, 36)),
    "large RV": (0.17, (18, 28), (60, 96), (4.5, 9), (38, 62)),
    "hypoplastic LV": (0.08, (10, 18), (38, 62), (6, 12), (42, 64)),
}


@dataclass(frozen=True)
class Heart:
    radius: float
    length: float
    wall: float
    rv_width: float
    contraction: float = 0.0
    """0 at end-diastole, 1 at end-systole."""

    @classmethod
    def draw(cls, rng: np.random.Generator, in_systole: float = 0.3) -> Heart:
        """`in_systole` is the chance that it is not at end-diastole."""
        kinds = list(KINDS.values())
        _, *ranges = kinds[rng.choice(len(kinds), p=[kind[0] for kind in kinds])]
        radius, length, wall, rv_width = (rng.uniform(*limits) for limits in ranges)
        contraction = rng.uniform() if rng.uniform() < in_systole else 0.0
        outer, radius = radius + wall, radius * (1 - 0.3 * contraction)
        wall = np.sqrt(radius**2 + wall * (2 * outer - wall) * (1 + 0.1 * contraction)) - radius
        return cls(
            radius, length * (1 - 0.14 * contraction), wall, rv_width * (1 - 0.3 * contraction), contraction
        )

    @property
    def outer(self) -> float:
        return self.radius + self.wall

    def paint(self, canvas: Canvas, rng: np.random.Generator) -> None:
        """From the outside in: each layer is the same chambers, grown by what lies within it."""
        left = _Cup.left(self, rng)
        right = _Cup.right(self, rng)
        atria, vessels = self._atria(rng), self._vessels(rng)
        thin, fat = rng.uniform(1.2, 4), rng.uniform(0, 5) * (rng.uniform() < 0.7)
        sac = rng.uniform(1, 2.5) if rng.uniform() < 0.92 else rng.uniform(3, 12)  # an effusion
        for tissue, margin in (
            (Material.PERICARDIUM, fat + sac),
            (Material.HEART_FAT, fat),
            (Material.THIN_WALL, 0),
        ):
            left.paint(canvas, tissue, self.wall + margin / 2, apex=rng.uniform(3, 6) + margin)
            for lobe in right:
                lobe.paint(canvas, tissue, thin + margin, apex=thin + margin)
            for _, centre, radii in atria:
                canvas.ellipsoid(tissue, centre, radii + 2.5 + margin)
            for _, path, radius in vessels:
                canvas.tube(tissue, path, radius + 2.5 + margin)
            if tissue is Material.HEART_FAT:
                self._grooves(canvas, rng)
        for tissue, centre, radii in atria:
            canvas.ellipsoid(tissue, centre, radii, between=(rng.uniform(0, 3), np.inf))
        coarse = rng.uniform()
        for tissue, mesh in (Material.RV_MESH, 0), (Material.RV, coarse):
            for lobe in right:
                lobe.paint(canvas, tissue, -2.5 * mesh, apex=-30 * mesh)
        for tissue, path, radius in vessels[::-1]:
            canvas.tube(Material.THIN_WALL, path, radius + 2.5, over=(Material.LA, Material.RA))
            canvas.tube(tissue, path, radius, over=set(Material) - {Material.RV, Material.RV_MESH})
        septal = self.wall * rng.uniform(-0.05, 0.3), self.wall * rng.normal(0, 0.08)
        left.paint(canvas, Material.MYOCARDIUM, self.wall, apex=rng.uniform(0.4, 1) * self.wall, shift=septal)
        # Trabeculae too fine to resolve line the cavity, most thickly on the free wall and at the apex.
        mesh = rng.uniform(0.15, 1) ** 1.5 * 0.14 * self.radius
        left.paint(canvas, Material.LV_MESH)
        left.paint(canvas, Material.LV, -mesh, apex=-rng.uniform(1, 4) * mesh, shift=(0.6 * mesh, 0))
        self._open_base(canvas, rng, vessels[0])
        self._muscles(canvas, rng, left, right)

    def _atria(self, rng: np.random.Generator) -> list[tuple[Material, np.ndarray, np.ndarray]]:
        left = rng.uniform(18, 33) * rng.uniform(0.85, 1.15, 3)
        right = rng.uniform(17, 30) * rng.uniform(0.85, 1.15, 3)
        rise = rng.uniform(0.5, 1.15)
        over_rv = max(self.outer + 0.3 * self.rv_width, 0.85 * (left[0] + right[0]))
        return [
            (Material.RA, np.array([over_rv, -12, rise * right[2]]) + rng.normal(0, 3, 3), right),
            (Material.LA, np.array([-3, -4, rise * left[2]]) + rng.normal(0, (3, 3, 1)), left),
        ]

    def _vessels(self, rng: np.random.Generator) -> list[tuple[Material, np.ndarray, float]]:
        r, outer = self.radius, self.outer
        aorta = [
            (0.6 * r, 0.55 * r, 4),
            (0.8 * r + 14, 0.7 * r + 14, 24),
            (r + 22, r + 55, 52),
            (r - 12, 115, 80),
        ]
        trunk = [
            (0.8 * outer, outer + 10, -8),
            (0.3 * outer, outer + 26, 14),
            (-8, outer + 32, 52),
            (25, 50, 85),
        ]
        cava = [(outer + 22, -55, 22), (outer + 18, -5, 32), (outer + 20, 85, 85)]
        vessels: list[tuple[Material, Sequence[ArrayLike], float]] = [
            (Material.AORTA, aorta, 14.5),
            (Material.PULMONARY, trunk, 12.5),
            (Material.RA, cava, 10),
        ]
        vessels += [
            (Material.LA, [(-3, -4, 30), (x, y, 58)], 6.5) for x, y in ((-45, 15), (-45, -25), (25, -5))
        ]
        return [
            (tissue, np.array(path) + rng.normal(0, 3, (len(path), 3)), radius * rng.uniform(0.8, 1.25))
            for tissue, path, radius in vessels
        ]

    def _grooves(self, canvas: Canvas, rng: np.random.Generator) -> None:
        """Fat gathers between the ventricles, around the base and over the apex."""
        outer, tip = self.outer, -self.length
        for side in 1, -1:
            top = (0.25 * outer, side * 1.05 * outer, 0)
            canvas.rod(Material.HEART_FAT, top, (0.2 * outer, side * 0.65 * outer, tip), rng.uniform(3, 11))
        canvas.ellipsoid(
            Material.HEART_FAT, (0, 0, 2), (outer + rng.uniform(0, 8),) * 2 + (rng.uniform(6, 16),)
        )
        canvas.ellipsoid(Material.HEART_FAT, (*rng.normal(4, 6, 2), tip + 4), rng.uniform(8, 28, 3))

    def _open_base(
        self, canvas: Canvas, rng: np.random.Generator, aorta: tuple[Material, np.ndarray, float]
    ) -> None:
        """The outflow tract, and the mitral valve shut or open."""
        _, path, radius = aorta
        solid = (Material.THIN_WALL, Material.HEART_FAT, Material.MYOCARDIUM, Material.LV_MESH)
        if rng.uniform() < 0.75:
            canvas.ellipsoid(
                Material.LV, path[0] - (2, 2, 6), (radius, radius, 16), over=solid, between=(-30, 0)
            )
        mouth = (0.75 * self.radius, 0.75 * self.radius, 12)
        if rng.uniform() < 0.75:
            canvas.ellipsoid(Material.LA, (-3, -3, 4), mouth, over=solid, between=(0, 30))
        blood = (Material.LA, Material.RA, Material.AORTA)
        if rng.uniform() < 0.7:
            canvas.ellipsoid(
                Material.VALVE, (20, 0, 0), (90, 40, 90), over=blood, between=(0, rng.uniform(1.5, 4))
            )
        if rng.uniform() < 0.5:
            for side in 1, -1:
                hinge = rotation((0, 0, 0.7)) @ rotation((0, side * rng.uniform(0.2, 1.2), 0))
                centre = (0.35 * side * self.radius, 0.3 * side * self.radius, -rng.uniform(3, 10))
                canvas.ellipsoid(Material.LV_LEAFLET, centre, (1.3, 15, 13), hinge, over=[Material.LV])

    def _muscles(self, canvas: Canvas, rng: np.random.Generator, left: _Cup, right: list[_Cup]) -> None:
        """Papillary muscles, and trabeculae that thicken towards the apex and spare the septum."""
        for angle in rng.normal((2.2, 4.2), 0.25):
            for _ in range(rng.integers(1, 4)):
                turn = angle + rng.normal(0, 0.2)
                root, tip = (
                    left.point(turn, rng.uniform(0.6, 0.8), 0.9),
                    left.point(turn, rng.uniform(0.25, 0.45), rng.uniform(0.6, 0.85)),
                )
                canvas.rod(
                    Material.LV_MUSCLE, root, tip, rng.uniform(2, 7), over=(Material.LV, Material.LV_MESH)
                )
        strands = [(left, Material.LV_MUSCLE, (Material.LV, Material.LV_MESH), np.pi, rng.integers(0, 170))]
        strands += [
            (lobe, Material.RV_MUSCLE, (Material.RV, Material.RV_MESH), 0, rng.integers(0, 45))
            for lobe in right
        ]
        for cup, tissue, blood, side, count in strands:
            for _ in range(count):
                angle, depth = rng.normal(side, 1.2), rng.uniform(0.05, 0.95) ** 0.6
                start = cup.point(angle, depth, 1 - abs(rng.normal(0, 0.22 * depth)))
                canvas.rod(tissue, start, start + rng.normal(0, (3, 3, 11)), rng.uniform(1, 3), over=blood)


@dataclass(frozen=True, eq=False)
class _Cup:
    """A ventricle's cavity, or one lobe of it: widest a little below its top, and closing to an apex."""

    top: np.ndarray
    radii: np.ndarray
    turn: np.ndarray
    length: float
    bluntness: float
    waist: float
    drift: np.ndarray

    @classmethod
    def left(cls, heart: Heart, rng: np.random.Generator) -> _Cup:
        radii = heart.radius * np.exp(rng.normal(0.03, 0.05) * np.array([-1, 1]))
        turn = rotation((0, 0, rng.normal(0, 0.4)))[:2, :2]
        return cls(
            np.zeros(3), radii, turn, heart.length, rng.uniform(1.3, 3.2), rng.uniform(0, 0.25), np.zeros(2)
        )

    @classmethod
    def right(cls, heart: Heart, rng: np.random.Generator) -> list[_Cup]:
        """The body that wraps the septum, the acute margin below it and the outflow tract above."""
        outer, width = heart.outer, heart.rv_width
        length = max(heart.length, 72 if width > 40 else 0) * rng.uniform(0.8, 1.05)
        span = max(outer, 0.8 * width) * rng.uniform(0.85, 1.15)
        lobes = [
            ((0.75 * outer + 0.15 * width, 0.05 * span), (0.25 * outer + 0.7 * width, span), 1.0),
            (
                (outer + 0.4 * width, -rng.uniform(0.3, 0.65) * span),
                (rng.uniform(0.5, 0.85) * width, 0.55 * span),
                0.95,
            ),
            ((0.75 * outer + 0.1 * width, 0.75 * span), (0.2 * outer + 0.4 * width, 0.55 * span), 0.7),
        ]
        top, bluntness, lean = rng.uniform(-7, 2), rng.uniform(1.3, 3.2), rng.uniform(0.1, 0.45)
        return [
            cls(
                np.array([*(centre + rng.normal(0, 1.5, 2)), top]),
                np.array(radii),
                rotation((0, 0, rng.normal(0, 0.2)))[:2, :2],
                share * length + top,
                bluntness,
                0.15,
                lean * np.array(centre) / length,
            )
            for centre, radii, share in lobes
        ]

    def width(self, depth: np.ndarray) -> np.ndarray:
        """The relative width, from depth 0 at the top to 1 at the apex."""
        widest = 0.25
        below = np.sqrt(1 - np.clip((depth - widest) / (1 - widest), 0, 1) ** self.bluntness)
        return np.where(
            depth < 0, 0, np.where(depth < widest, 1 - self.waist * (1 - depth / widest) ** 2, below)
        )

    def point(self, angle: float, depth: float, reach: float) -> np.ndarray:
        across = (
            self.turn @ (self.radii * (np.cos(angle), np.sin(angle))) * reach * self.width(np.array(depth))
        )
        return self.top + np.array([*(across - self.drift * depth * self.length), -depth * self.length])

    def paint(
        self,
        canvas: Canvas,
        tissue: Material,
        grow: float = 0,
        apex: float = 0,
        shift: tuple[float, float] = (0, 0),
    ) -> None:
        widths = self.width((self.top[2] - canvas.heights) / (self.length + apex))
        canvas.cup(tissue, np.add(self.top, (*shift, 0)), self.turn * (self.radii + grow), widths, self.drift)
