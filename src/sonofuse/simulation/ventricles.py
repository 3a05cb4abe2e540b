"""The ventricles' cavities, and the muscles within them."""

from dataclasses import dataclass

import numpy as np

from sonofuse.core.transforms import rotation
from sonofuse.simulation.canvas import Canvas, Material
from sonofuse.simulation.proportions import Proportions


@dataclass(frozen=True, eq=False)
class Cup:
    """A ventricle's cavity, or one lobe of it: widest a little below its top, and closing to an apex."""

    top: np.ndarray
    radii: np.ndarray
    turn: np.ndarray
    length: float
    bluntness: float
    waist: float
    drift: np.ndarray

    @classmethod
    def left(cls, heart: Proportions, rng: np.random.Generator) -> Cup:
        radii = heart.radius * np.exp(rng.normal(0.03, 0.05) * np.array([-1, 1]))
        turn = rotation((0, 0, rng.normal(0, 0.4)))[:2, :2]
        return cls(
            np.zeros(3), radii, turn, heart.length, rng.uniform(1.3, 3.2), rng.uniform(0, 0.3), np.zeros(2)
        )

    @classmethod
    def right(cls, heart: Proportions, rng: np.random.Generator) -> list[Cup]:
        """The body that wraps the septum, the acute margin below it and the outflow tract above, which comes last."""
        outer, width = heart.outer, heart.rv_width
        length = max(heart.length, 72 if width > 40 else 0) * rng.uniform(0.7, 1.03)
        span = max(outer, 0.8 * width) * rng.uniform(0.85, 1.15)
        lobes = [
            ((0.75 * outer + 0.15 * width, 0.05 * span), (0.25 * outer + 0.7 * width, span), 1.0),
            (
                (outer + 0.4 * width, -rng.uniform(0.3, 0.65) * span),
                (rng.uniform(0.5, 0.85) * width, 0.55 * span),
                0.95,
            ),
            ((0.7 * outer + 0.1 * width, 0.72 * span), (0.2 * outer + 0.38 * width, 0.55 * span), 0.7),
        ]
        top, bluntness, lean = rng.uniform(-10, 0), rng.uniform(1.3, 3.2), rng.uniform(0.1, 0.45)
        body, margin, outflow = (
            np.array([*(centre + rng.normal(0, 1.5, 2)), *radii, share, rng.normal(0, 0.2)])
            for centre, radii, share in lobes
        )
        # Lobes half-way between them make the free wall smooth.
        blended = body, margin, (body + margin) / 2, (margin + outflow) / 2, (body + outflow) / 2, outflow
        return [
            cls(
                np.array([x, y, top]),
                np.array(radii),
                rotation((0, 0, turn))[:2, :2],
                share * length + top,
                bluntness,
                0.15,
                lean * np.array([x, y]) / length,
            )
            for x, y, *radii, share, turn in blended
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
        shift: tuple[float, float, float] = (0, 0, 0),
    ) -> None:
        top = self.top + shift
        widths = self.width((top[2] - canvas.heights) / (self.length + apex + shift[2]))
        canvas.cup(tissue, top, self.turn * (self.radii + grow), widths, self.drift)


def paint_muscles(canvas: Canvas, left: Cup, right: list[Cup], rng: np.random.Generator) -> None:
    """Papillary muscles, and trabeculae that thicken towards the apex and spare the septum."""
    for angle in rng.normal((2.2, 4.2), 0.25):
        for _ in range(rng.integers(1, 4)):
            turn = angle + rng.normal(0, 0.2)
            root, tip = (
                left.point(turn, rng.uniform(0.6, 0.8), 0.9),
                left.point(turn, rng.uniform(0.25, 0.45), rng.uniform(0.6, 0.85)),
            )
            canvas.rod(
                Material.LV_MUSCLE, root, tip, rng.uniform(2.5, 7), over=(Material.LV, Material.LV_MESH)
            )
    strands = [(left, Material.LV_MUSCLE, (Material.LV, Material.LV_MESH), np.pi, rng.integers(0, 170))]
    strands += [
        (lobe, Material.RV_MUSCLE, (Material.RV, Material.RV_MESH), 0, rng.integers(0, 22)) for lobe in right
    ]
    for cup, tissue, blood, side, count in strands:
        for _ in range(count):
            angle, depth = rng.normal(side, 1.2), rng.uniform(0.05, 0.95) ** 0.6
            start = cup.point(angle, depth, 1 - abs(rng.normal(0, 0.22 * depth)))
            canvas.rod(tissue, start, start + rng.normal(0, (3, 3, 11)), rng.uniform(1, 3), over=blood)
