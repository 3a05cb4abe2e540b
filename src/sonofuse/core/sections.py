"""The slices that stand for a volume in a picture."""

from dataclasses import dataclass

import numpy as np

from sonofuse.core.grid import Grid, some_voxels, thinning

_MOST_PIXELS = 1280


@dataclass(frozen=True)
class Section:
    """One slice of a grid's arrays."""

    axis: int
    index: int
    aspect: float
    """Its width over its height in space."""

    def cut(self, volume: np.ndarray) -> np.ndarray:
        pixels = np.moveaxis(volume, self.axis, 0)[self.index]
        return pixels[thinning(pixels.shape, _MOST_PIXELS)]

    @property
    def name(self) -> str:
        return f"{'zyx'[self.axis]} = {self.index}"


def central_sections(grid: Grid, mask: np.ndarray) -> list[Section]:
    """The planes through the middle of a mask, but none that is a mere sliver. A 2D image has one."""
    voxels = some_voxels(mask, 32)
    centre = voxels.mean(0) if len(voxels) else np.array(mask.shape) // 2
    lengths, planes = (np.array(grid.size) * grid.step)[::-1], []
    for axis in range(1 if grid.ndim == 2 else 3):
        height, width = np.delete(lengths, axis)
        planes.append(Section(axis, int(centre[axis]), width / height))
    return [plane for plane in planes if 0.125 < plane.aspect < 8] or planes[:1]
