"""Growing structured trees, and joining them into a forest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonofuse.core.parallel import kernel
from sonofuse.models.forest.forest import EDGE, Forest
from sonofuse.models.forest.splitting import CODE_WORDS, cluster, gather, split_by_classes, split_by_offsets

_MAX_DEPTH = 24
_EXAMINED = 3000  # samples that choose a node's test
_CANDIDATES = 192  # features that a node tries
_REGRESSION_SHARE = 0.2
_ALIKE = 0.6  # differing answers below which a node's patches count as one


@dataclass(frozen=True, eq=False)
class Patches:
    values: np.ndarray
    """int8 (sample, feature)."""
    patches: np.ndarray
    """uint8 (sample, 64): regions and edges, coded as in `Forest.patches`."""
    offsets: np.ndarray
    """float32 (sample, landmark, 3): in voxels. Only those of patches that hold an edge are used."""


@dataclass(frozen=True, eq=False)
class Tree:
    """The arrays of a `Forest` for one tree, with a patch for every leaf."""

    tests: np.ndarray
    links: np.ndarray
    patches: np.ndarray
    votes: np.ndarray


def grow_tree(samples: Patches, min_leaf: int, seed: int) -> Tree:
    """One tree on a random two thirds of the samples. It has regression nodes if they have offsets."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(samples.values))[: 2 * len(samples.values) // 3]
    codes = _encode(samples.patches, rng)
    on_edge = samples.patches.max(axis=1) >= EDGE
    offsets = samples.offsets.reshape(len(on_edge), -1)
    counts = np.arange(_EXAMINED + 1)
    n_log_n = counts * np.log(np.maximum(counts, 1))

    def choose(rows: np.ndarray) -> tuple[int, int]:
        examined = rows[:_EXAMINED]
        least = max(1, min_leaf * len(examined) // len(rows))
        classes, diversity = cluster(codes[examined], rng.uniform(size=8))
        if diversity < _ALIKE:
            return -1, 0
        first = rng.integers(samples.values.shape[1] - _CANDIDATES + 1)
        voters = examined[on_edge[examined]][:400]
        if offsets.size and len(voters) >= 4 * min_leaf and rng.uniform() < _REGRESSION_SHARE:
            values = gather(samples.values, voters, first, _CANDIDATES // 4)
            feature, threshold = split_by_offsets(values, offsets[voters], min_leaf)
        else:
            values = gather(samples.values, examined, first, _CANDIDATES)
            feature, threshold = split_by_classes(values, classes, least, n_log_n)
        return (first + feature, threshold) if feature >= 0 else (-1, 0)

    pending, tests, links, votes = [(order, 0)], [], [], []
    patches: list[np.ndarray] = []
    for rows, depth in pending:  # breadth first: the list grows as it is read
        feature, threshold = choose(rows) if len(rows) >= 2 * min_leaf and depth < _MAX_DEPTH else (-1, 0)
        if feature >= 0:
            right = samples.values[rows, feature] > threshold
            links.append(len(pending))
            pending += [(rows[~right], depth + 1), (rows[right], depth + 1)]
        else:
            links.append(-1 - len(patches))
            patches.append(_typical_patch(samples.patches, rows[:200]))
            votes.append(_landmark_votes(samples.offsets[rows[on_edge[rows]]]))
        tests.append((max(feature, 0), threshold))
    return Tree(
        np.array(tests, np.int16), np.array(links, np.int32), np.array(patches), np.array(votes, np.float16)
    )


def join_trees(trees: Sequence[Tree], features: np.ndarray) -> Forest:
    """Renumber the nodes so that the roots come first, and store each distinct patch once."""
    links, nodes, leaves = [], len(trees) - 1, 0
    for tree in trees:
        links.append(np.where(tree.links >= 0, tree.links + nodes, tree.links - leaves).astype(np.int32))
        nodes, leaves = nodes + len(tree.links) - 1, leaves + len(tree.patches)

    def roots_first(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([array[:1] for array in arrays] + [array[1:] for array in arrays])

    every_patch = np.concatenate([np.zeros((1, 64), np.uint8), *(tree.patches for tree in trees)])
    patches, rows = np.unique(every_patch, axis=0, return_inverse=True)
    tests, votes = roots_first([tree.tests for tree in trees]), np.concatenate([tree.votes for tree in trees])
    return Forest(features, tests, roots_first(links), rows[1:].astype(np.int32), patches, votes)


def _encode(patches: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Map each patch to answers: whether two voxels share a region and, for a third, which region it is.

    Pairs alone, as in the paper, cannot tell one uniform patch from another.
    """
    regions = patches & (EDGE - 1)
    one, other = rng.integers(64, size=(2, 64))
    voxels, kinds = (
        np.arange(64 * (CODE_WORDS - 1)) % 64,
        rng.integers(regions.max() + 1, size=64 * (CODE_WORDS - 1)),
    )
    answers = np.hstack(
        [regions.take(one, 1) == regions.take(other, 1), regions.take(voxels, 1) == kinds.astype(np.uint8)]
    )
    return np.packbits(answers, axis=1).view(np.uint64)


@kernel
def _typical_patch(patches: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The leaf's medoid: of its patches, the one that agrees most with the rest."""
    counts = np.zeros((64, EDGE), np.int32)
    for row in rows:
        for voxel in range(64):
            counts[voxel, patches[row, voxel] & (EDGE - 1)] += 1
    best, choice = -1, 0
    for row in rows:
        agreement = 0
        for voxel in range(64):
            agreement += counts[voxel, patches[row, voxel] & (EDGE - 1)]
        if agreement > best:
            best, choice = agreement, row
    return patches[choice].copy()


def _landmark_votes(offsets: np.ndarray) -> np.ndarray:
    """The mean offset to each landmark, and as its confidence the inverse of the offsets' variance."""
    if len(offsets) < 4 or not offsets.size:
        return np.zeros((offsets.shape[1], 4))
    return np.column_stack([offsets.mean(axis=0), 1 / (offsets.var(axis=0).sum(axis=1) + 1)])
