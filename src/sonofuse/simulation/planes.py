"""Apical 2D views, labelled as cardiologists trace them."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import distance_transform_edt

from sonofuse.anatomy.pose import organ_pose
from sonofuse.anatomy.structures import LA, LV, MYOCARDIUM, ROLES
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.simulation.body import Body
from sonofuse.simulation.echo import scan_echo
from sonofuse.simulation.probe import PLANES
from sonofuse.simulation.proportions import Proportions

PLANE_SPACING = 0.8  # mm
_LEAST_RADIUS = 12  # mm: a hypoplastic ventricle is no apical view's subject


def apical_views(rng: np.random.Generator) -> Iterator[tuple[Image, np.ndarray]]:
    """One subject's views, each twice, and their labels. Exports often stretch an image, so these are too."""
    while (heart := Proportions.draw(rng, in_systole=0.6)).radius < _LEAST_RADIUS:
        pass
    body = Body.draw(rng, heart)
    for plane in 2 * list(PLANES):
        seen = scan_echo(body, rng, PLANE_SPACING, view=plane, flat=True)
        stretched = Grid(seen.image.grid.size, (rng.triangular(0.6, 0.8, 1.25), 1))
        yield Image(seen.image.volume, stretched), _traced(seen.labels, heart.contraction, rng)


def _traced(labels: Image, contraction: float, rng: np.random.Generator) -> np.ndarray:
    """A tracing on 2D echo runs inside the border that MR shows, most of all at the apex, and ends at the leaflets."""
    traced, cavity, pose = (
        labels.volume.copy(),
        labels.volume == LV,
        organ_pose(labels.volume, labels.grid, ROLES),
    )
    heights = pose.frame.inverse()(labels.grid.points(cavity))[:, 2]
    apex, base, u = heights.min(), heights.max(), rng.uniform
    inset = np.interp(heights, (apex, apex + 0.3 * (base - apex), base), (u(5, 9), u(3, 5), u(1.5, 3)))
    inset += 2 * contraction - 0.6  # the trabeculae close up
    from_wall = distance_transform_edt(labels.volume[0] != MYOCARDIUM, PLANE_SPACING)[cavity[0]]
    traced[cavity] = np.select([from_wall < inset, heights > base - u(2, 5)], [MYOCARDIUM, LA], LV)
    return traced if (traced == LV).sum() > 0.3 * cavity.sum() else labels.volume
