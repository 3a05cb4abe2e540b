"""Echoes of no heart, from which a model learns what not to recognise."""

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, random_rotation
from sonofuse.filters.smooth import gaussian
from sonofuse.simulation.body import CANVAS, Body
from sonofuse.simulation.canvas import Material
from sonofuse.simulation.echo import scan_echo
from sonofuse.simulation.fields import smooth_noise

_SOLIDS = (Material.MUSCLE, Material.LIVER, Material.SPLEEN, Material.GUT, Material.FAT, Material.MYOCARDIUM)
_SHEETS = (Material.PERICARDIUM, Material.ANNULUS, Material.VESSEL)


def negative_echo(rng: np.random.Generator, spacing: float, flat: bool = False) -> Image:
    """Folded layers, as in a brain or a belly, at any scale; or plain noise in the same cone."""
    field = smooth_noise(CANVAS, rng.uniform(14, 70), rng)
    layers = [(_SHEETS if index % 2 else _SOLIDS)[rng.integers(3 if index % 2 else 6)] for index in range(7)]
    borders = np.sort(rng.normal(0, 1, 3))[:, None] + rng.uniform(0, 0.15, (3, 1)) * (-1, 1)
    tissues = np.array(layers, np.uint8)[np.digitize(field, np.sort(borders, axis=None))]
    landmarks = np.array([(0, 0, -45), (0, 0, 40), (25, 0, 0), (-25, 0, 0), (0, 0, 40), (20, 15, 45)])
    body = Body(
        tissues,
        Affine.from_linear(random_rotation(rng)),
        Pose(np.zeros(3), np.eye(3), 62),
        landmarks,
        np.eye(3),
    )
    scale = rng.uniform(0.3, 1.1)
    echo = scan_echo(body, rng, min(spacing / scale, 3.0), flat=flat).image
    voxels = echo.volume
    if rng.uniform() < 0.2:
        voxels = gaussian(rng.uniform(1, 255, voxels.shape), rng.uniform(0, 2)) * (voxels > 0)
    return Image(voxels, Grid(echo.grid.size, tuple(echo.grid.step * scale)))
