"""The grids on which a network sees an image: along the beam for an echo, and upright for a scan."""

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.filters.field_of_view import find_cone
from sonofuse.models.preprocessing import Preprocessed

_SQUARE, _SQUARE_STEP = 96, 1.7  # pixels, and sector units
_CUBE, _CUBE_STEPS = 64, (1.7, 2.7)  # voxels, and mm: a zoomed view is seen more finely than a deep one
_UPRIGHT = Grid((80, 64, 64), (1.95, 2.1, 2.6), np.array([-51, -66.15, -61]))  # around a usual heart
_USUAL_SIZE = 62.0


def sector_unit(image: Image) -> float:
    """A hundredth of the side of a square as large as the field of view. Screens rarely state their spacing."""
    return float(max(find_cone(image).sum(), 100) * image.grid.step[:2].prod()) ** 0.5 / 100


def probe_frame(seen: Preprocessed, apex: np.ndarray, unit: float = 1.0) -> Grid:
    """A square or cube around the field of view, whose last axis leads away from the probe."""
    grid, stride = seen.grid, 3 if seen.grid.ndim == 3 else 1
    voxels = np.argwhere(seen.known[::stride, ::stride, ::stride])[:, ::-1]
    points = grid.to_points(stride * voxels) if len(voxels) else grid.corners
    centre = points.mean(axis=0)
    down = centre - apex if np.linalg.norm(centre - apex) > 1e-6 else grid.direction[:, grid.ndim - 1]
    down = down / np.linalg.norm(down)
    if grid.ndim == 2:
        normal = grid.direction[:, 2]
        axes = np.column_stack([np.cross(down, normal), down, normal]) * (
            *[_SQUARE_STEP * unit] * 2,
            grid.step[2],
        )
        return _centred((_SQUARE, _SQUARE, 1), axes, centre)
    near, far = np.percentile((points - centre) @ down, (0.02, 99.5))
    step = float(np.clip(1.05 * (far - near) / _CUBE, *_CUBE_STEPS))
    # Of a view too deep for the cube, the far end is left out.
    middle = min((near + far) / 2, near + 0.47 * _CUBE * step)
    side = np.cross(grid.direction[:, np.abs(down @ grid.direction).argmin()], down)
    side /= np.linalg.norm(side)
    return _centred(
        (_CUBE,) * 3, step * np.column_stack([side, np.cross(down, side), down]), centre + middle * down
    )


def upright_frame(pose: Pose, distortion: np.ndarray | None = None) -> Grid:
    """A box around the whole heart. It follows the LV's size only half-way, since the rest does not."""
    linear = pose.axes * (pose.size / _USUAL_SIZE) ** 0.5
    return _UPRIGHT.moved(
        Affine.from_linear(linear if distortion is None else linear @ distortion, pose.centre).matrix
    )


def cells_of(frame: Grid) -> Grid:
    return frame.in_blocks(np.minimum(frame.size, 2))


def frame_size(frame: Grid) -> float:
    """The length against which a network states the organ's size: about that of a usual one."""
    return 0.4 * float((frame.step * frame.size)[: frame.ndim].prod()) ** (1 / frame.ndim)


def network_inputs(grey: np.ndarray, known: np.ndarray) -> np.ndarray:
    """From an image on the frame."""
    values = grey[known] if known.any() else grey
    return np.stack([(grey - values.mean()) / (values.std() + 4) * known, known], axis=-1, dtype=np.float32)


def _centred(size: tuple[int, ...], axes: np.ndarray, centre: np.ndarray) -> Grid:
    return Grid.from_affine(size, Affine.from_linear(axes, centre - axes @ (np.array(size) - 1) / 2).matrix)
