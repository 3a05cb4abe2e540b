"""The probe's frame: a square around the sector, with the probe at its top, whatever the image's scale or turn."""

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.filters.field_of_view import find_cone
from sonofuse.models.preprocessing import Preprocessed

SIDE = 96  # pixels
_STEP = 1.7  # sector units


def sector_unit(image: Image) -> float:
    """A hundredth of the side of a square as large as the field of view. Screens rarely state their spacing."""
    return float(max(find_cone(image).sum(), 100) * image.grid.step[:2].prod()) ** 0.5 / 100


def probe_frame(seen: Preprocessed, apex: np.ndarray, unit: float, jitter: np.ndarray | None = None) -> Grid:
    """`jitter` is a 2×3 matrix that moves the frame, in units of its side."""
    centre = seen.grid.points(seen.known).mean(axis=0) if seen.known.any() else seen.grid.centre
    normal, down = seen.grid.direction[:, 2], (centre - apex) / max(np.linalg.norm(centre - apex), 1e-9)
    axes = (
        np.column_stack([np.cross(down, normal), down])
        * _STEP
        * unit
        @ (np.eye(2, 3) if jitter is None else jitter)
    )
    origin = centre + SIDE * axes[:, 2] - (SIDE - 1) / 2 * (axes[:, 0] + axes[:, 1])
    return Grid.from_affine(
        (SIDE, SIDE, 1), np.column_stack([axes[:, :2], normal * seen.grid.step[2], origin])
    )


def network_inputs(grey: np.ndarray, known: np.ndarray) -> np.ndarray:
    """From an image on the frame."""
    values = grey[known] if known.any() else grey
    return np.stack([(grey - values.mean()) / (values.std() + 4) * known, known], axis=-1, dtype=np.float32)[
        0
    ]
