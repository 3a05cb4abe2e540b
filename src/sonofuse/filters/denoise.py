"""Non-local means (Buades, Coll and Morel, 2005)."""

from itertools import product

import numpy as np

from sonofuse.core.parallel import in_chunks, kernel

_BLOCK = 1 << 15  # voxels: the sums for one block stay in cache while every offset is tried


def non_local_means(volume: np.ndarray, noise: float, search: int = 1) -> np.ndarray:
    """Average each voxel with those within `search` voxels whose 3×3×3 surroundings look alike.

    `noise` is the noise's standard deviation: raising it smooths more. A neighbour's weight falls from 1,
    where the surroundings differ as noise alone would make them, to 0 at four times that in the square.
    """
    spread = np.array(volume.shape) > 1
    margins = (search + 1) * spread
    padded = np.pad(volume.astype(np.float32, copy=False), [(m, m) for m in margins], mode="edge")
    strides = np.array(padded.strides) // padded.itemsize * spread
    offsets = np.unique(np.array(list(product(range(-search, search + 1), repeat=3))) @ strides)
    first = int(margins @ strides)
    out = np.empty_like(padded)
    count = padded.size - 2 * first
    variance = np.float32(27 * 2 * max(noise, 1e-12) ** 2)
    arguments = first, padded.ravel(), strides, offsets[offsets != 0], variance, out.ravel()
    in_chunks(_denoise, count, *arguments, chunks=2 * -(-count // (2 * max(_BLOCK, 6 * strides[0]))))
    return np.ascontiguousarray(
        out[tuple(slice(m, m + n) for m, n in zip(margins, volume.shape, strict=True))]
    )


def noise_level(volume: np.ndarray, mask: np.ndarray) -> float:
    """The standard deviation of white noise, from the median second difference along x."""
    rows, inside = volume[::2, ::2], mask[::2, ::2, 1:-1]
    differences = np.abs(rows[..., 2:] - 2 * rows[..., 1:-1] + rows[..., :-2])[inside]
    return float(np.median(differences)) / (0.6745 * 6**0.5) if differences.size else 0.0


@kernel
def _denoise(
    start: int,
    stop: int,
    first: int,
    voxels: np.ndarray,
    strides: np.ndarray,
    offsets: np.ndarray,
    variance: float,
    out: np.ndarray,
) -> None:
    """The padded volume is one long row, in which every neighbour lies a fixed distance away."""
    start, count = start + first, stop - start
    sz, sy, sx = strides[0], strides[1], strides[2]
    halo = sz + sy + sx
    lines, planes = np.empty(count + 2 * (sz + sy), np.float32), np.empty(count + 2 * sz, np.float32)
    total, weights = voxels[start : start + count].copy(), np.ones(count, np.float32)
    slope = np.float32(1 / 3) / variance
    for offset in offsets:
        a0, a1, a2 = voxels[start - halo :], voxels[start - halo + sx :], voxels[start - halo + 2 * sx :]
        shifted = voxels[start - halo + offset :]
        b0, b1, b2 = shifted, shifted[sx:], shifted[2 * sx :]
        for i in range(len(lines)):
            d0, d1, d2 = a0[i] - b0[i], a1[i] - b1[i], a2[i] - b2[i]
            lines[i] = d0 * d0 + d1 * d1 + d2 * d2
        middle, last = lines[sy:], lines[2 * sy :]
        for i in range(len(planes)):
            planes[i] = lines[i] + middle[i] + last[i]
        middle, last, other = planes[sz:], planes[2 * sz :], shifted[halo:]
        for i in range(count):
            likeness = np.float32(4 / 3) - slope * (planes[i] + middle[i] + last[i])
            likeness = likeness if likeness > 0 else np.float32(0)
            weight = likeness * likeness if likeness < 1 else np.float32(1)
            total[i] += weight * other[i]
            weights[i] += weight
    for i in range(count):
        out[start + i] = total[i] / weights[i]
