"""The upright box around the organ, in which the forests work."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.grid import Grid
from sonofuse.core.transforms import Affine


@dataclass(frozen=True, eq=False)
class Roi:
    """Isotropic voxels along the organ's axes. A 2D box is one voxel thick along y."""

    support: np.ndarray
    """The voxels near which any training label lay. Nothing is predicted elsewhere."""
    centre: tuple[int, ...]
    """The voxel (x, y, z) at the organ's centre."""
    resolution: float
    """The working resolution, for an organ of the usual size. The box grows and shrinks with the organ."""
    size: float
    """The usual size of the organ."""

    @property
    def ndim(self) -> int:
        return 2 if self.support.shape[1] == 1 else 3

    @property
    def spread(self) -> np.ndarray:
        """1 for each axis that is more than a voxel thick."""
        return (np.array(self.support.shape) > 1).astype(int)

    @property
    def patch(self) -> tuple[int, ...]:
        """The shape of a leaf's label patch: 64 voxels."""
        return (4, 4, 4) if self.ndim == 3 else (8, 1, 8)

    @property
    def reach(self) -> int:
        """How far from a patch's centre its features may lie, in voxels."""
        return 7 if self.ndim == 3 else 20

    @property
    def unit(self) -> float:
        """The voxels in the finest scale of the channels."""
        return max(1.0, self.size / self.resolution / 48)

    @cached_property
    def offsets(self) -> tuple[np.ndarray, ...]:
        """x, y and z of each voxel from the organ's centre, in organ sizes, ready to broadcast."""
        indices: tuple[np.ndarray, ...] = np.indices(self.support.shape, np.float32, sparse=True)
        scale = np.float32(self.resolution / self.size)
        return tuple((axis - c) * scale for axis, c in zip(indices[::-1], self.centre, strict=True))

    @cached_property
    def distances(self) -> np.ndarray:
        """From the organ's centre, in organ sizes."""
        x, y, z = self.offsets
        return np.sqrt(x * x + y * y + z * z + np.float32(1e-6))

    def grid(self, pose: Pose, distortion: np.ndarray | None = None) -> Grid:
        """Where the box lies when the organ has this pose. A mirror image is turned the right way round."""
        linear = pose.axes * (1, -1 if pose.mirrored else 1, 1) * (self.resolution * pose.size / self.size)
        linear = linear if distortion is None else linear @ distortion
        return Grid.from_affine(
            self.support.shape[::-1], Affine.from_linear(linear, pose.centre - linear @ self.centre).matrix
        )
