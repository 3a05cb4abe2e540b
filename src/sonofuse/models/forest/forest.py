"""A structured forest (Oktay et al., 2015): each leaf votes for a patch of labels and edges."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from sonofuse.core.parallel import in_chunks, kernel, thread_map
from sonofuse.models.forest.channels import Channels

TREES = 8
"""Each tree visits every second voxel, from a corner of its own, so together they visit all."""
MAX_REGIONS = 7
EDGE = 8
"""The bit that marks an edge in a patch. The bits below it hold the region, 0 for none."""
_LANES = 8  # patches that descend a tree side by side, so that their memory reads overlap


@dataclass(frozen=True, eq=False)
class Forest:
    """Nodes of all trees in flat arrays. The first `TREES` are the roots."""

    features: np.ndarray
    """int8 (feature, 2, 4): the channel and (z, y, x) offset of two voxels, whose difference is the feature."""
    tests: np.ndarray
    """int16 (node, 2): a feature, and the threshold above which a patch goes right."""
    links: np.ndarray
    """int32: the left child, with the right one next to it; or, in a leaf, -1 minus the leaf's number."""
    leaf_patches: np.ndarray
    """int32: each leaf's row of `patches`."""
    patches: np.ndarray
    """uint8 (patch, 64): the distinct label and edge patches. Row 0 is empty."""
    votes: np.ndarray
    """float16 (leaf, landmark, 4): an offset (x, y, z) in voxels to each landmark, and its confidence."""

    def descend(self, channels: Channels) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each tree, the voxels (z, y, x) that it visits and the leaves that they reach."""
        inner = self.links >= 0
        steps = channels.steps(self.features)[self.tests[:, 0]]
        # A leaf leads back to itself, so that lanes which arrive early can wait for the others.
        follow = np.where(inner, self.links, np.arange(len(inner)))
        nodes = np.column_stack([steps, np.where(inner, self.tests[:, 1], 999), follow]).astype(np.int32)
        wanted = channels.wanted
        corners = list(product(*(range(1 + s) for s in channels.box.spread)))

        def visit(tree: int) -> tuple[np.ndarray, np.ndarray]:
            z, y, x = corner = corners[tree % len(corners)]
            voxels = 2 * np.argwhere(wanted[z::2, y::2, x::2]) + corner
            ends = _descend(channels.stack.ravel(), channels.places(voxels), nodes, tree)
            return np.ascontiguousarray(voxels), -1 - self.links[ends]

        return thread_map(visit, range(TREES))

    def average(
        self, channels: Channels, visits: list[tuple[np.ndarray, np.ndarray]], regions: int
    ) -> np.ndarray:
        """The mean of the overlapping votes: the probability of each region, then of an edge."""
        patch = np.array(channels.box.patch)
        counts = np.zeros(np.array(channels.known.shape) + patch, np.uint64)
        votes = [(voxels, self.leaf_patches[leaves]) for voxels, leaves in visits]
        out = np.empty((regions + 1, *channels.known.shape), np.float32)

        def tally(start: int, stop: int) -> None:
            for voxels, rows in votes:
                _vote(start, stop, voxels, rows, self.patches, patch, counts)
            _shares(start, stop, counts, patch, out)

        in_chunks(tally, len(channels.known), chunks=4)
        return out

    def landmarks(self, visits: list[tuple[np.ndarray, np.ndarray]], edges: np.ndarray) -> np.ndarray:
        """Each landmark as a voxel index (x, y, z): the densest place among the votes cast from edges."""
        voxels, leaves = (np.concatenate(part) for part in zip(*visits, strict=True))
        strength = edges[tuple(voxels.T)]
        strong = np.flatnonzero(strength > 0.5 * edges.max())
        strong = strong[:: 1 + len(strong) // 4000]
        votes = self.votes[leaves[strong]].astype(np.float32)
        places, weights = voxels[strong, None, ::-1] + votes[..., :3], votes[..., 3] * strength[strong, None]
        if not weights.sum(axis=0).all():
            return np.full((votes.shape[1], 3), np.nan)
        nearness = np.ones_like(weights)
        for width in 8, 5, 3, 3:
            found = (
                np.einsum("vl,vlk->lk", weights * nearness, places)
                / (weights * nearness).sum(axis=0)[:, None]
            )
            nearness = 1 / (1 + ((places - found) ** 2).sum(axis=2) / width**2) ** 2
        return found


@kernel
def _descend(stack: np.ndarray, places: np.ndarray, nodes: np.ndarray, root: int) -> np.ndarray:
    ends = np.empty(len(places), np.int32)
    at, current = np.empty(_LANES, np.int32), np.empty(_LANES, np.uint32)
    for first in range(0, len(places), _LANES):
        for lane in range(_LANES):
            at[lane], current[lane] = places[min(first + lane, len(places) - 1)], root
        moving = True
        while moving:
            moving = False
            for lane in range(_LANES):
                node = current[lane]
                one, other = (
                    stack[np.uint32(at[lane] + nodes[node, 0])],
                    stack[np.uint32(at[lane] + nodes[node, 1])],
                )
                current[lane] = nodes[node, 3] + (np.int32(one) - np.int32(other) > nodes[node, 2])
                moving |= current[lane] != node
        for lane in range(min(_LANES, len(places) - first)):
            ends[first + lane] = current[lane]
    return ends


# One 64-bit word counts all the votes on a voxel, a byte each: for the edge, then for each region.
_ONE_VOTE = np.array(
    [(code >> 3) + ((1 << 8 * (code & 7)) if code & 7 else 0) for code in range(16)], np.uint64
)


@kernel
def _vote(
    start: int,
    stop: int,
    voxels: np.ndarray,
    rows: np.ndarray,
    patches: np.ndarray,
    patch: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add the votes that fall on slices `start` to `stop`. `counts` is padded by half a patch."""
    pz, py, px = patch[0], patch[1], patch[2]
    _, ny, nx = counts.shape
    flat = counts.ravel()
    for visit in range(len(rows)):
        row, z = rows[visit], voxels[visit, 0]
        if row == 0:
            continue
        for k in range(max(0, start + pz // 2 - z), min(pz, stop + pz // 2 - z)):
            for j in range(py):
                at, code = ((z + k) * ny + voxels[visit, 1] + j) * nx + voxels[visit, 2], (k * py + j) * px
                for i in range(0, px, 4):
                    for n in range(4):
                        flat[np.uint64(at + i + n)] += _ONE_VOTE[
                            patches[np.uint32(row), np.uint64(code + i + n)]
                        ]


@kernel
def _shares(start: int, stop: int, counts: np.ndarray, patch: np.ndarray, out: np.ndarray) -> None:
    share = np.float32(1 / (TREES * (16 if patch[1] == 1 else 8)))
    for kind in range(len(out)):
        shift = np.uint64(8 * ((kind + 1) % len(out)))
        for z in range(start, stop):
            for y in range(out.shape[2]):
                line, target = counts[z + patch[0] // 2, y + patch[1] // 2, patch[2] // 2 :], out[kind, z, y]
                for x in range(len(target)):
                    target[x] = share * np.float32(np.int32((line[x] >> shift) & np.uint64(255)))
