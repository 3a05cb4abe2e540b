"""Maps that depend on each voxel's value alone, and so are look-ups in a table."""

from collections.abc import Callable

import numpy as np

from sonofuse.core.grid import read_only
from sonofuse.core.parallel import in_chunks, kernel

_DROPPED_BITS = 12  # of a float32: the table has 2048 entries an octave, and is interpolated between them
_OCTAVES = 20


def plain_voxels(volume: np.ndarray) -> np.ndarray:
    """Read-only uint8 or float32, the two types that kernels are compiled for."""
    return read_only(volume if volume.dtype == np.uint8 else volume.astype(np.float32, copy=False))


def look_up(
    volume: np.ndarray, posteriors: Callable[[np.ndarray], np.ndarray], mapped: int
) -> tuple[np.ndarray, np.ndarray]:
    """The probability of class `mapped`, and the likeliest class from 1. Values of 0 or less give 0 in both.

    `posteriors` takes sorted values and gives (classes, values).
    """
    voxels = plain_voxels(volume).ravel()
    probability, labels = np.empty(volume.shape, np.float32), np.empty(volume.shape, np.uint8)
    if voxels.dtype == np.uint8:
        table = np.pad(posteriors(np.arange(1.0, 256)), ((0, 0), (1, 0)))
        function, first = _look_up_bytes, 0
    else:
        last = int(np.float32(max(voxels.max(), 1e-30)).view(np.int32) >> _DROPPED_BITS) + 1
        function, first = _look_up_floats, last - (_OCTAVES << (23 - _DROPPED_BITS))
        table = posteriors((np.arange(first, last + 1, dtype=np.int32) << _DROPPED_BITS).view(np.float32))
    classes = ((table.argmax(0) + 1) * table.any(0)).astype(np.uint8)
    chosen = table[mapped].astype(np.float32)
    in_chunks(function, len(voxels), voxels, first, chosen, classes, probability.ravel(), labels.ravel())
    return probability, labels


@kernel
def _look_up_bytes(
    start: int,
    stop: int,
    voxels: np.ndarray,
    first: int,
    table: np.ndarray,
    classes: np.ndarray,
    probability: np.ndarray,
    labels: np.ndarray,
) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):
        value = voxels[i]
        probability[i], labels[i] = table[value], classes[value]


@kernel
def _look_up_floats(
    start: int,
    stop: int,
    voxels: np.ndarray,
    first: int,
    table: np.ndarray,
    classes: np.ndarray,
    probability: np.ndarray,
    labels: np.ndarray,
) -> None:
    bits, unit = voxels.view(np.int32), 1 << _DROPPED_BITS
    for i in range(np.uint64(start), np.uint64(stop)):
        if bits[i] <= 0:
            probability[i], labels[i] = 0, 0
            continue
        place = max(bits[i] - first * unit, 0)
        entry, share = place >> _DROPPED_BITS, np.float32(place & (unit - 1)) * np.float32(1 / unit)
        low, high = table[np.uint64(entry)], table[np.uint64(entry + 1)]
        probability[i], labels[i] = low + share * (high - low), classes[np.uint64(entry)]
