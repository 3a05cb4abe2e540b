"""What surrounds the heart: chest wall, lungs, spine, and the organs under the diaphragm."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from sonofuse.core.transforms import Affine, random_rotation, rotation
from sonofuse.simulation.canvas import Canvas, Material
from sonofuse.simulation.proportions import Proportions

_LONG = 900.0  # an ellipsoid this long serves as a cylinder
_FILLINGS = (Material.GUT_CONTENT, Material.AIR, Material.FAT, Material.GUT)


def patient_axes(rng: np.random.Generator) -> np.ndarray:
    """The directions left, posterior and superior, as columns, in the heart's coordinates."""
    base, septum = np.array([-0.62, 0.56, 0.55]), np.array([-0.62, -0.77, 0.1])
    left, _, right = np.linalg.svd([septum, np.cross(base, septum), base])
    return rotation(rng.normal(0, 0.16, 3)) @ left @ right


def paint_chest(canvas: Canvas, heart: Proportions, axes: np.ndarray, rng: np.random.Generator) -> None:
    """Paint a chest whose front wall lies just before the heart, and whose diaphragm just below it."""
    outline = np.array(
        [
            (0, 0, -heart.length - 8),
            (heart.outer + heart.rv_width, 0, -0.2 * heart.length),
            (heart.outer + 0.5 * heart.rv_width, 0, -0.65 * heart.length),
            (0.3 * heart.outer, -heart.outer, -0.5 * heart.length),
        ]
    )
    outline = outline @ axes
    width, depth = rng.uniform(115, 155), rng.uniform(85, 120)
    midline = outline[0, 0] - rng.uniform(0.5, 0.72) * width
    bulge = depth * np.sqrt(np.clip(1 - ((outline[:, 0] - midline) / width) ** 2, 0, 1))
    middle = (outline[:, 1] + bulge).min() - rng.uniform(0, 14)
    floor = outline[:, 2].min() + rng.uniform(-8, 16)
    place = Affine.from_linear(axes, axes @ (midline, middle, floor))

    def blob(
        tissue: Material, centre: ArrayLike, radii: ArrayLike, over: Iterable[Material] = Material
    ) -> None:
        canvas.ellipsoid(tissue, place(centre), radii, axes, over)

    muscle, fat = rng.uniform(10, 26), rng.uniform(3, 28)
    for tissue, margin in (Material.FAT, muscle + fat), (Material.MUSCLE, muscle), (Material.INNER_FAT, 9):
        blob(tissue, (0, 0, 0), (width + margin, depth + margin, _LONG))
    for side in 1, -1:  # breasts and arms
        blob(Material.FAT, (side * 85, -depth, 40), rng.uniform(15, 70, 3), [Material.AIR])
        for tissue, radius in (Material.FAT, 45), (Material.MUSCLE, 33), (Material.BONE, 11):
            blob(tissue, (side * (width + muscle + fat + 42), 0, 100), (radius, radius, 200))
    tilt = axes @ rotation((-0.45, 0, 0))
    for height in np.arange(
        -120, 220, rng.uniform(24, 32)
    ):  # discs, of which only the rims will remain: ribs
        radii = np.array([400, 400, rng.uniform(4, 7)])
        canvas.ellipsoid(Material.BONE, place((0, 0, height)), radii, tilt, [Material.INNER_FAT])
    blob(Material.MUSCLE, (0, 0, 0), (width + 7, depth + 7, _LONG), [Material.INNER_FAT])
    blob(Material.INNER_FAT, (0, 0, 0), (width, depth, _LONG))

    free = (Material.INNER_FAT, Material.LUNG)
    for side in 1, -1:
        radii = rng.uniform((0.55, 0.9, 1), (0.62, 1.25, 1)) * (width, depth, 190)
        blob(Material.LUNG, (side * 0.66 * width, rng.uniform(0, 25), 70), radii, free)
    blob(Material.INNER_FAT, (0, -10, -150), (1.25 * width, 1.25 * depth, 150), free)
    liver = rng.uniform((95, 75, 65), (150, 115, 95))
    blob(Material.LIVER, (rng.uniform(-55, -10), -15, rng.uniform(0, 22) - liver[2]), liver, free)
    blob(Material.SPLEEN, (0.75 * width, 0.5 * depth, -50), rng.uniform(25, 55, 3), free)
    stomach, radii = rng.normal((0.45 * width, 0, -42), 10), rng.uniform(20, 48, 3)
    blob(Material.GUT, stomach, radii, (*free, Material.LIVER))
    blob(Material.GUT_CONTENT, stomach, radii - rng.uniform(3, 12), [Material.GUT])
    blob(Material.AIR, stomach - (0, radii[1], 0), radii * rng.uniform(0.1, 1), [Material.GUT_CONTENT])

    for _ in range(45):  # bowel loops, kidneys and the like
        centre = place(rng.uniform((-width, -depth, -190), (width, depth, -25)))
        radii, turn = rng.uniform(7, 20) * rng.uniform(0.7, (1.3, 1.3, 3)), random_rotation(rng)
        shell, filling = (
            (Material.GUT, Material.SPLEEN)[rng.integers(2)],
            _FILLINGS[rng.integers(len(_FILLINGS))],
        )
        canvas.ellipsoid(shell, centre, radii, turn, [Material.INNER_FAT])
        canvas.ellipsoid(filling, centre, radii * rng.uniform(0.3, 0.8), turn, [shell])
    for _ in range(160):
        start = place(rng.uniform((-width, -depth, -70), (width, depth, 190)))
        end = start + rng.normal(0, 16, 3)
        canvas.rod(Material.VESSEL, start, end, 0.8 + rng.exponential(0.9), (Material.LUNG, Material.LIVER))

    spine = rng.uniform(0.62, 0.8) * depth
    blob(Material.MUSCLE, (0, spine + 30, 0), (45, 32, _LONG))
    blob(Material.BONE, (0, spine, 0), (19, 17, _LONG))
    aorta, bore = rng.normal((24, spine - 24, 0), 5), rng.uniform(9, 17)
    blob(Material.GUT, aorta, (bore + 2, bore + 2, _LONG))
    blob(Material.VESSEL, aorta, (bore, bore, _LONG))
