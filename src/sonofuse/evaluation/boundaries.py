"""How well an edge map finds labelled boundaries: precision, recall and F-measure within a tolerance."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
lazy from scipy.spatial import KDTree

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.evaluation.measures import nearest_distances, surface
from sonofuse.filters.morphology import erode
from sonofuse.filters.phase import gradient
from sonofuse.filters.resample import sample
from sonofuse.filters.smooth import gaussian

THRESHOLDS = np.linspace(0.02, 0.98, 49)


@dataclass(frozen=True, eq=False)
class Counts:
    """Boundary points at each of `THRESHOLDS`. Those of several images add up."""

    drawn: np.ndarray
    drawn_rightly: np.ndarray
    labelled: int
    labelled_and_found: np.ndarray

    def __add__(self, other: Counts) -> Counts:
        return Counts(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def scores(self, threshold: float | None = None) -> dict[str, float]:
        """At the nearest of `THRESHOLDS`, or else at the one with the best F-measure."""
        precision = self.drawn_rightly / np.maximum(self.drawn, 1)
        recall = self.labelled_and_found / max(self.labelled, 1)
        f_measure = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
        at = f_measure.argmax() if threshold is None else np.abs(THRESHOLDS - threshold).argmin()
        curves = {"precision": precision, "recall": recall, "f_measure": f_measure, "threshold": THRESHOLDS}
        return {name: float(curve[at]) for name, curve in curves.items()}


def count_boundaries(edges: np.ndarray, labels: Image, known: np.ndarray, tolerance: float) -> Counts:
    """Compare the crests of an edge map, from 0 to 1, with the surface of every label that is not 0.

    Only voxels in `known` count, and not its rim. The tolerance is in mm, or in pixels without a spacing.
    """
    grid, known = labels.grid, erode(known)
    walls = [
        surface(Image(labels.volume == label, grid, known, name=labels.name), interpolate=False)
        for label in np.unique(labels.volume[known & (labels.volume != 0)])
    ]
    truth = np.unique(np.concatenate([np.zeros((0, 3)), *walls]).round(3), axis=0)
    # The faces between thick slices lie further from any voxel than the tolerance, so no map could find them.
    truth = truth[(np.abs(np.sin(np.pi * grid.to_indices(truth)[:, ~_thin_axes(grid)])) < 0.5).all(axis=1)]
    crest = crests(edges, grid) & known
    points, strengths = grid.points(crest), edges[crest]
    right = nearest_distances(points, truth) <= tolerance
    strongest = np.zeros(len(truth))
    pairs = KDTree(truth).sparse_distance_matrix(KDTree(points[right]), tolerance, output_type="ndarray")
    np.maximum.at(strongest, pairs["i"], strengths[right][pairs["j"]])
    return Counts(_reaching(strengths), _reaching(strengths[right]), len(truth), _reaching(strongest))


def crests(edges: np.ndarray, grid: Grid) -> np.ndarray:
    """The voxels that are strongest across their ridge, so that a blurred edge counts as one line.

    Slices more than twice as thick as their pixels are thinned one by one, as they are labelled.
    """
    thin = _thin_axes(grid)
    smooth = gaussian(edges, 1.0 * thin[::-1])
    voxels = np.nonzero(edges >= THRESHOLDS[0])
    slopes = gradient(smooth) * thin[:, None, None, None].astype(np.float32)
    tensors = np.zeros((len(voxels[0]), 3, 3), np.float32)  # the slopes nearby point across the ridge
    for row, column in combinations_with_replacement(np.flatnonzero(thin), 2):
        tensors[:, column, row] = gaussian(slopes[row] * slopes[column], 1.5 * thin[::-1])[voxels]
    across = np.linalg.eigh(tensors)[1][..., -1] @ grid.affine[:3, :3].T
    points = grid.to_points(np.column_stack(voxels[::-1]))
    here, ahead, behind = (
        smooth[voxels],
        sample(smooth, grid, points + across),
        sample(smooth, grid, points - across),
    )
    out = np.zeros(edges.shape, bool)
    out[voxels] = (here >= np.maximum(ahead, behind)) & (2 * here > ahead + behind + 1e-6)
    return out


def _thin_axes(grid: Grid) -> np.ndarray:
    return (grid.step <= 2 * grid.step.min()) & (np.array(grid.size) > 1)


def _reaching(strengths: np.ndarray) -> np.ndarray:
    return len(strengths) - np.searchsorted(np.sort(strengths), THRESHOLDS)
