"""Growing, shrinking and numbering the pieces of masks."""

import numpy as np

from sonofuse.core.parallel import kernel


def dilate(mask: np.ndarray, radius: int | tuple[int, ...] = 1) -> np.ndarray:
    """A mask grown by a box that reaches `radius` voxels along every axis. Of levels, the highest in it."""
    mask = mask.copy()
    for axis in np.repeat(range(mask.ndim), radius):
        lines = np.moveaxis(mask, axis, 0)
        before = lines.copy(order="K")
        np.maximum(lines[1:], before[:-1], out=lines[1:])
        np.maximum(lines[:-1], before[1:], out=lines[:-1])
    return mask


def erode(mask: np.ndarray, radius: int = 1) -> np.ndarray:
    """A mask shrunk by the same box. The border of the array does not wear it away."""
    return ~dilate(~mask, radius)


@kernel
def number_pieces(mask: np.ndarray) -> np.ndarray:
    """Number the face-connected pieces of a mask from 1."""
    _, ny, nx = mask.shape
    flat = mask.ravel()
    labels, stack = np.zeros(flat.size, np.int32), np.empty(flat.size, np.int64)
    count = 0
    for seed in range(flat.size):
        if not flat[seed] or labels[seed]:
            continue
        count += 1
        labels[seed], stack[0], height = count, seed, 1
        while height:
            height -= 1
            here = stack[height]
            for stride, span in ((1, nx), (nx, nx * ny), (nx * ny, flat.size)):
                place = here % span
                for step in (-stride, stride):
                    if 0 <= place + step < span and flat[here + step] and not labels[here + step]:
                        labels[here + step], stack[height] = count, here + step
                        height += 1
    return labels.reshape(mask.shape)
