"""Choosing the test at one node of a structured tree."""

from typing import Any

import numpy as np

from sonofuse.core.parallel import inline, kernel

CODE_WORDS = 3
"""A label patch is mapped to this many 64-bit words of yes-or-no answers."""
_CLUSTERS = 5
_BINS = 32


@inline
def _hamming(codes: np.ndarray, row: int, centres: np.ndarray, centre: int) -> Any:
    distance = np.uint64(0)
    for word in range(CODE_WORDS):
        bits = codes[row, word] ^ centres[centre, word]
        bits -= (bits >> np.uint64(1)) & np.uint64(0x5555555555555555)
        bits = (bits & np.uint64(0x3333333333333333)) + (
            (bits >> np.uint64(2)) & np.uint64(0x3333333333333333)
        )
        bits = (bits + (bits >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
        distance += (bits * np.uint64(0x0101010101010101)) >> np.uint64(56)
    return np.int64(distance)


@kernel
def cluster(codes: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, float]:
    """Group binary codes by k-means in Hamming distance. Also gives their mean distance from one of them."""
    count = len(codes)
    centres = np.zeros((_CLUSTERS, CODE_WORDS), np.uint64)
    classes, nearest = np.zeros(count, np.uint8), np.full(count, 64 * CODE_WORDS)
    total, diversity, used = count * 64 * CODE_WORDS, 0.0, 0
    while used < _CLUSTERS and total:  # each seed is drawn in proportion to its distance from the others
        seed, left = 0, draws[used] * total - nearest[0]
        while left >= 0 and seed < count - 1:
            seed += 1
            left -= nearest[seed]
        for word in range(CODE_WORDS):
            centres[used, word] = codes[seed, word]
        total = 0
        for row in range(count):
            distance = _hamming(codes, row, centres, used)
            if distance < nearest[row]:
                nearest[row], classes[row] = distance, used
            total += nearest[row]
        diversity = diversity if used else total / count
        used += 1
    balance = np.zeros((used, CODE_WORDS, 64), np.int64)
    for row in range(min(count, 400)):
        for word in range(CODE_WORDS):
            bits, tally = codes[row, word], balance[classes[row], word]
            for bit in range(64):
                tally[bit] += 2 * np.int64((bits >> np.uint64(bit)) & np.uint64(1)) - 1
    for centre in range(used):
        for word in range(CODE_WORDS):
            for bit in range(64):
                majority, mask = balance[centre, word, bit], np.uint64(1) << np.uint64(bit)
                if majority:
                    centres[centre, word] = centres[centre, word] & ~mask | (
                        mask if majority > 0 else np.uint64(0)
                    )
    for row in range(count):
        best = 64 * CODE_WORDS + 1
        for centre in range(used):
            distance = _hamming(codes, row, centres, centre)
            if distance < best:
                best, classes[row] = distance, centre
    return classes, diversity


@kernel
def gather(values: np.ndarray, rows: np.ndarray, first: int, count: int) -> np.ndarray:
    """`count` features of some samples, from `first` on, with a row for each feature."""
    out = np.empty((count, len(rows)), np.int8)
    for i in range(len(rows)):
        line = values[rows[i], first : first + count]
        for feature in range(count):
            out[feature, i] = line[feature]
    return out


@inline
def _bins(values: np.ndarray) -> tuple[Any, int]:
    """The lowest value, and the power of two by which the range must shrink to fit the bins."""
    low, high = values[0], values[0]
    for i in range(len(values)):
        low, high = min(low, values[i]), max(high, values[i])
    shift = 0
    while (np.int64(high) - low) >> shift >= _BINS:
        shift += 1
    return np.int64(low), shift


@kernel
def split_by_classes(
    values: np.ndarray, classes: np.ndarray, least: int, n_log_n: np.ndarray
) -> tuple[int, int]:
    """The feature and threshold that leave the least Shannon entropy; -1 if no split gains any."""
    count = len(classes)
    totals, left = np.zeros(_CLUSTERS, np.uint32), np.zeros(_CLUSTERS, np.uint32)
    for i in range(count):
        totals[classes[i]] += 1
    best, choice = n_log_n[count] - 1e-3, (-1, 0)
    for kind in range(_CLUSTERS):
        best -= n_log_n[totals[kind]]
    histogram = np.empty((_BINS, 8), np.uint32)
    for feature in range(len(values)):
        line = values[feature]
        low, shift = _bins(line)
        histogram[:] = 0
        for i in range(count):
            histogram[np.uint64((line[i] - low) >> shift), classes[i]] += 1
        left[:] = 0
        for level in range(_BINS - 1):
            below, entropy = 0, 0.0
            for kind in range(_CLUSTERS):
                left[kind] += histogram[level, kind]
                below += left[kind]
                entropy -= n_log_n[left[kind]] + n_log_n[totals[kind] - left[kind]]
            if count - below < least:
                break
            entropy += n_log_n[np.uint64(below)] + n_log_n[np.uint64(count - below)]
            if below >= least and entropy < best:
                best, choice = entropy, (feature, low + ((level + 1) << shift) - 1)
    return choice


@kernel
def split_by_offsets(values: np.ndarray, offsets: np.ndarray, least: int) -> tuple[int, int]:
    """The split that leaves the least differential entropy, taking offsets as Gaussian along each axis."""
    count, width = offsets.shape
    best, choice = np.inf, (-1, 0)
    moments = np.empty((_BINS, 3, width))
    for feature in range(len(values)):
        line = values[feature]
        low, shift = _bins(line)
        moments[:] = 0
        for i in range(count):
            level = (line[i] - low) >> shift
            for axis in range(width):
                moments[level, 0, axis] += 1
                moments[level, 1, axis] += offsets[i, axis]
                moments[level, 2, axis] += offsets[i, axis] ** 2
        for level in range(1, _BINS):
            for power in range(3):
                for axis in range(width):
                    moments[level, power, axis] += moments[level - 1, power, axis]
        for level in range(_BINS - 1):
            below = moments[level, 0, 0]
            if min(below, count - below) < least:
                continue
            entropy = 0.0
            for axis in range(width):
                first, second = moments[level, 1, axis], moments[level, 2, axis]
                entropy += below * np.log(second / below - (first / below) ** 2 + 0.1)
                first, second, above = (
                    moments[-1, 1, axis] - first,
                    moments[-1, 2, axis] - second,
                    count - below,
                )
                entropy += above * np.log(second / above - (first / above) ** 2 + 0.1)
            if entropy < best:
                best, choice = entropy, (feature, low + ((level + 1) << shift) - 1)
    return choice
