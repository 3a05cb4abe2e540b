"""The 8-bit images that a forest reads its features from."""

import numpy as np

from sonofuse.core.parallel import kernel, thread_map, together
from sonofuse.filters.denoise import noise_level, non_local_means
from sonofuse.filters.morphology import dilate
from sonofuse.filters.phase import gradient, local_phase, magnitude
from sonofuse.filters.smooth import gaussian
from sonofuse.models.forest.roi import Roi

NEUTRAL = 0
"""A channel that is 128 throughout. A feature is one voxel minus another; against this, it is one voxel."""
INTENSITY = (1, 2, 3, 4)  # fine, medium and coarse, then against the surroundings
GRADIENT = (5, 6)  # fine and coarse magnitude
ORIENTED = (7, 8, 9, 10, 11, 12)
PHASE = 13
OUTWARD = 14  # the slope away from the organ's centre
POSITION = (15, 16, 17, 18)  # x, y, z, and the distance from the long axis
CONTEXT = 19
"""From here on, two channels for each region: the previous forest's probability, sharp and blurred."""

_GOLDEN = (1 + 5**0.5) / 2
_DIRECTIONS = {  # (x, y, z): the axes of an icosahedron, or six angles in the plane
    3: np.array([np.roll((0, sign, _GOLDEN), turn) for turn in range(3) for sign in (1, -1)])
    / np.hypot(1, _GOLDEN),
    2: np.array([(np.cos(angle), 0, np.sin(angle)) for angle in np.arange(6) * np.pi / 6]),
}


def channel_count(regions: int) -> int:
    return CONTEXT + 2 * regions


class Channels:
    """Channels padded by the features' reach. Image channels are 0 where the image is unknown, else 1 to 255."""

    def __init__(self, box: Roi, regions: int, grey: np.ndarray, known: np.ndarray) -> None:
        """`grey` is standardised."""
        self.box, self.known = box, known
        # Patches just outside the field of view vote too, so that the voxels at its rim get all their votes.
        self.wanted = box.support & dilate(known, box.patch[0] // 2)
        self.margins = box.reach * box.spread
        self.stack = np.zeros((channel_count(regions), *(np.array(known.shape) + 2 * self.margins)), np.uint8)
        self.strides = np.array(self.stack.strides)
        self._everywhere = np.ones_like(known)
        x, y, z = box.offsets
        unit = box.unit
        smooth = gaussian(grey, 1.2 * unit)

        def intensity() -> None:
            coarse = gaussian(smooth, 2.5 * unit)
            for channel, values in zip(INTENSITY[:3], (grey, smooth, coarse), strict=True):
                self._put(channel, values, 32)
            detail = grey - coarse
            self._put(INTENSITY[3], detail / (gaussian(np.abs(detail), 3 * unit) + np.float32(0.05)), 40)
            self._put(PHASE, local_phase(grey, unit, 0.03), 127)
            self.stack[NEUTRAL] = 128
            for channel, values in zip(POSITION, (x, y, z, np.hypot(x, y)), strict=True):
                self._put(channel, values + np.zeros_like(grey), 60, self._everywhere)

        def slopes() -> None:
            fine, coarse = gradient(grey), gradient(smooth)
            self._put(GRADIENT[0], np.sqrt(magnitude(fine) * unit), 170, zero=1)
            self._put(GRADIENT[1], np.sqrt(magnitude(coarse) * unit), 220, zero=1)
            fine += coarse
            self._put(OUTWARD, (fine[0] * x + fine[1] * y + fine[2] * z) / box.distances, 70 * unit)
            for channel, direction in zip(ORIENTED, _DIRECTIONS[box.ndim].astype(np.float32), strict=True):
                self._put(channel, (direction @ fine.reshape(3, -1)).reshape(known.shape), 70 * unit)

        together(intensity, slopes)

    def set_context(self, regions: np.ndarray) -> None:
        def put(index: int) -> None:
            blurred = gaussian(regions[index], 2 * self.box.unit)
            for channel, values in enumerate((regions[index], blurred), CONTEXT + 2 * index):
                self._put(channel, values, 127, self._everywhere)

        thread_map(put, range(len(regions)))

    def places(self, voxels: np.ndarray) -> np.ndarray:
        """Where voxels (z, y, x) of the box lie in the flattened stack."""
        return ((voxels + self.margins) @ self.strides[1:]).astype(np.int32)

    def steps(self, features: np.ndarray) -> np.ndarray:
        """Features, as (channel, dz, dy, dx) twice, turned into two distances in the flattened stack."""
        return (features @ self.strides).astype(np.int32)

    def _put(
        self, channel: int, values: np.ndarray, gain: float, mask: np.ndarray | None = None, zero: int = 128
    ) -> None:
        mask = self.known if mask is None else mask
        _quantise(
            values.astype(np.float32, copy=False), mask, float(gain), zero, self.margins, self.stack[channel]
        )


def standardise(box: Roi, grey: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Denoised, with the middle of the organ at 0 and the spread of its surroundings as the unit."""
    middle, around = (grey[known & (box.distances < radius)] for radius in (0.28, 0.85))
    if not middle.size:
        middle = around = around if around.size else grey
    grey = (grey - np.median(middle)) / (around.std() + np.float32(1))
    return non_local_means(grey, noise_level(grey, known & (box.distances < 1)))


@kernel
def _quantise(
    values: np.ndarray, mask: np.ndarray, gain: float, zero: int, margins: np.ndarray, out: np.ndarray
) -> None:
    for z in range(values.shape[0]):
        for y in range(values.shape[1]):
            line, inside, target = values[z, y], mask[z, y], out[z + margins[0], y + margins[1], margins[2] :]
            for x in range(len(line)):
                level = np.int32(line[x] * np.float32(gain) + np.float32(zero + 0.5))
                target[x] = min(max(level, np.int32(1)), np.int32(255)) * inside[x]
