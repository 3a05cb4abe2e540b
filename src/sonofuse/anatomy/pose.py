"""The pose of a labelled organ, from its labels alone.

The organ's cavity is the label that another label, its wall, encloses best: in a heart, the left ventricle's
cavity within its myocardium. The z axis runs from the apex to the base, where the wall is open, and the
x axis towards the adjacent label: in a heart, the right ventricle.
"""

from dataclasses import dataclass

import numpy as np

from sonofuse.anatomy.structures import Roles
from sonofuse.core.grid import Grid
from sonofuse.core.transforms import Affine


@dataclass(frozen=True, eq=False)
class Pose:
    """Where an organ lies, how it is turned, and how large it is."""

    centre: np.ndarray
    axes: np.ndarray
    """Columns are the organ's x, y and z axes."""
    size: float
    """The edge of a cube (in 2D, a square) as large as the cavity and its wall."""
    mirrored: bool = False
    """Whether the image looks like a mirror image, so that y points away from the anterior wall."""

    @property
    def frame(self) -> Affine:
        """From the organ's coordinates, in mm, to space."""
        return Affine.from_linear(self.axes, self.centre)

    def moved(self, rigid: Affine) -> Pose:
        return Pose(rigid(self.centre), rigid.linear @ self.axes, self.size, self.mirrored)

    def is_near(self, centres: np.ndarray, axes: np.ndarray, apart: float, turned: float) -> np.ndarray:
        """Whether other poses, or one, lie within `apart` sizes and about `turned` radians of this one."""
        close = np.linalg.norm(centres - self.centre, axis=-1) < apart * self.size
        return close & (np.linalg.norm(axes - self.axes, axis=(-2, -1)) < 2**0.5 * turned)


def organ_roles(labels: np.ndarray) -> Roles:
    """The best enclosed label, the label that encloses it, and the one that lies against that wall."""
    volumes = np.bincount(labels.ravel())
    contacts = np.zeros((len(volumes),) * 2)
    for axis in range(3):
        along = np.moveaxis(labels, axis, 0)
        border = along[1:] != along[:-1]
        np.add.at(contacts, (along[1:][border], along[:-1][border]), 1)
    contacts += contacts.T
    shares = contacts / np.maximum(contacts.sum(axis=1, keepdims=True), 1)
    volumes[0] = shares[:, 0] = 0
    shares[volumes < 0.05 * volumes.max()] = 0  # a speck is enclosed, but it is no chamber
    cavity, wall = (
        np.unravel_index(shares.argmax(), shares.shape) if shares.max() > 0.5 else (volumes.argmax(), 0)
    )
    touching = contacts[wall].copy()
    touching[[0, cavity]] = 0
    return Roles(int(cavity), int(wall), int(touching.argmax()))


def organ_pose(labels: np.ndarray, grid: Grid, roles: Roles) -> Pose:
    """The pose of the organ. Where its shape does not settle an axis, the image's own axis stands in."""
    inside, enclosing, beside = ((labels == label) & (label > 0) for label in roles)
    points = grid.points(inside)
    centre = points.mean(axis=0)
    opening = _opening(inside, enclosing, grid)
    axis = grid.direction[:, grid.ndim - 1]
    if opening is not None:
        apex, base = _ends(points, opening, grid)
        axis = _unit(base - apex, axis)
    if grid.ndim == 2:
        normal = grid.direction[:, 2]
        axes = np.column_stack([np.cross(normal, axis), normal, axis])
    else:
        fallback = grid.direction[:, np.abs(axis @ grid.direction).argmin()]
        side = grid.points(beside).mean(axis=0) - centre if beside.any() else fallback
        side = _unit(side - axis * (side @ axis), _unit(fallback - axis * (fallback @ axis), fallback))
        axes = np.column_stack([side, np.cross(axis, side), axis])
    content = (inside.sum() + enclosing.sum()) * grid.step[: grid.ndim].prod()
    return Pose(centre, axes, float(content ** (1 / grid.ndim)))


def organ_landmarks(inside: np.ndarray, grid: Grid, pose: Pose) -> np.ndarray:
    """The `LANDMARKS` of a cavity: its two ends, and its two sides half-way along."""
    points = grid.points(inside)
    local = pose.frame.inverse()(points)
    middle = np.abs(local[:, 2]) <= max(0.1 * pose.size, np.abs(local[:, 2]).min())
    lateral, septal = np.percentile(local[middle, 0], (0.2, 99.8))
    return np.vstack([*_ends(points, pose.axes[:, 2], grid), pose.frame([(septal, 0, 0), (lateral, 0, 0)])])


def _opening(inside: np.ndarray, wall: np.ndarray, grid: Grid) -> np.ndarray | None:
    """The mean outward direction of the cavity's surface where no wall covers it."""
    flux, area = np.zeros(3), 0.0
    inside, free = np.pad(inside, 1), np.pad(~inside & ~wall, 1, constant_values=True)
    for axis in range(grid.ndim):
        cavity, beyond = np.moveaxis(inside, 2 - axis, 0), np.moveaxis(free, 2 - axis, 0)
        flux[axis] = ((cavity[:-1] & beyond[1:]).sum() - (cavity[1:] & beyond[:-1]).sum()) / grid.step[axis]
        area += (cavity[:-1] != cavity[1:]).sum() / grid.step[axis]
    return grid.direction @ flux / np.linalg.norm(flux) if np.linalg.norm(flux) > 0.01 * area else None


def _ends(points: np.ndarray, axis: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The middles of the first and last sections along an axis, moved out to the faces of their voxels."""
    height = points @ axis
    low, high = np.percentile(height, (0.05, 99.5))
    half_voxel = np.abs(axis @ grid.direction * grid.step).max() / 2
    ends = []
    for end, sign in (low, -1), (high, 1):
        middle = points[sign * (end - height) <= 0.12 * (high - low)].mean(axis=0)
        ends.append(middle + axis * (end + sign * half_voxel - middle @ axis))
    return ends[0], ends[1]


def _unit(vector: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(vector)
    return vector / length if length > 1e-6 else fallback
