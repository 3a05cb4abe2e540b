"""One frame's structures: their shapes, and how much of each was seen rather than guessed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
lazy from meshio import Mesh
lazy from skimage.measure import marching_cubes

from sonofuse.anatomy.pose import Pose
from sonofuse.anatomy.structures import LV, MYOCARDIUM, STRUCTURES, TITLES
from sonofuse.core.grid import Grid, bounding_box, box_between
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, PointMap
from sonofuse.filters.morphology import dilate, number_pieces
from sonofuse.filters.resample import resample
from sonofuse.models.detection import Detection
from sonofuse.report.segmentation import Contours

_CUT_CHAMBER = (0, 0.5, 1.0, 1.35, 2.3, 4.4), (1, 0.95, 0.8, 0.55, 0.16, 0)
"""The area of a flat cut through a ventricle, over what is left to the power 2/3, and about what share that is."""
_LEAST_IN_VIEW, _LEAST_CERTAINTY = 0.7, 0.6  # for a structure to be measured
_SCRAP = 0.15  # of a structure's largest piece


@dataclass(frozen=True, eq=False)
class Outline:
    lead: np.ndarray
    """How much likelier the structure is than any other. The surface is where that is 0."""
    grid: Grid
    in_view: float
    """The share of the whole structure that lies in the field of view."""
    certainty: float
    """The mean probability of its voxels in view."""

    @property
    def is_measured(self) -> bool:
        return self.in_view >= _LEAST_IN_VIEW and self.certainty >= _LEAST_CERTAINTY

    @property
    def content(self) -> float:
        """Its volume, or in 2D its area."""
        return float(np.count_nonzero(self.lead > 0) * self.grid.step[: self.grid.ndim].prod())

    @property
    def points(self) -> np.ndarray:
        return self.grid.points(self.lead > 0)

    def mesh(self) -> Mesh:
        """Closed, with its faces turned outwards."""
        # A corner exactly on the surface would make triangles of no area.
        lead = np.pad(np.where(np.abs(self.lead) < 0.01, np.float32(-0.01), self.lead), 1, constant_values=-1)
        corners, faces, *_ = marching_cubes(lead, 0)
        flipped = np.linalg.det(self.grid.direction) < 0
        return Mesh(
            self.grid.to_points(corners[:, ::-1] - 1), [("triangle", faces[:, ::-1] if flipped else faces)]
        )


@dataclass(frozen=True, eq=False)
class Outlines:
    by_label: dict[int, Outline]
    """Of the structures that the image shows."""
    pose: Pose
    confidence: float
    in_line: PointMap

    @classmethod
    def from_detection(cls, detection: Detection, image: Image) -> Outlines:
        """What is mostly in view is outlined whole, as far as the image reaches. Of the rest, the part seen is."""
        grid, known, probabilities, pose = detection.structures
        within = resample(np.ones((1, 1, 1), bool), _as_one_voxel(image.grid), grid, nearest=True) > 0
        # Long axes show where a chamber ends, but a few planes do not measure one.
        covered, within = known & within, within | bool(image.companions)
        best, second = 1 - probabilities.sum(axis=0), np.zeros(grid.shape, np.float32)
        for shares in probabilities:
            best, second = np.maximum(best, shares), np.maximum(second, np.minimum(best, shares))
        found = {}
        for label, shares in enumerate(probabilities, 1):
            if not ((shares >= best) & known).any():
                continue
            box = bounding_box(shares >= best, 2)
            lead = (shares - np.where(shares >= best, second, best))[box]
            inside = _without_scraps(lead > 0, known[box])
            # A network's guess fades with distance, so a wide cut tells better of what lies beyond.
            cut = _cut(probabilities[LV - 1 if label == MYOCARDIUM else label - 1], covered, grid)
            in_view = min(float(shares[covered].sum() / shares.sum()), float(np.interp(cut, *_CUT_CHAMBER)))
            kept = (dilate(inside) & (within if in_view >= _LEAST_IN_VIEW else known)[box]) | (lead <= 0)
            lead, certainty = (
                np.where(kept, lead, -np.abs(lead)),
                float(shares[box][inside & known[box]].mean()),
            )
            if (lead > 0).any():
                found[label] = Outline(lead.astype(np.float16), grid.cropped(box), in_view, certainty)
        return cls(found, pose, detection.confidence, detection.in_line)

    @property
    def volumes(self) -> dict[str, float]:
        """In mL, by name, of the structures that were measured."""
        found = ((name, self.by_label.get(label)) for name, label in STRUCTURES.items())
        return {
            name: round(outline.content / 1000, 1)
            for name, outline in found
            if outline and outline.is_measured
        }

    def labels_on(self, grid: Grid) -> np.ndarray:
        labels = np.zeros(grid.shape, np.uint8)
        for label, box, lead in self._leads_on(grid):
            np.putmask(labels[box], lead > 0, label)
        return labels

    def contours(self, grid: Grid | None = None) -> Contours:
        """As the model drew them; or, given the image's grid, on its slices where they are stored."""
        leads = {
            label: Image(outline.lead.astype(np.float32), outline.grid)
            for label, outline in self.by_label.items()
        }
        if grid and not isinstance(self.in_line, Affine):
            leads = {label: Image(lead, grid.cropped(box)) for label, box, lead in self._leads_on(grid)}
        names = {label: TITLES[label] for label in leads}
        middle = self.pose.centre
        if self.by_label and not (
            LV in self.by_label and self.by_label[LV].is_measured
        ):  # as in a view of a valve
            middle = np.vstack([outline.points for outline in self.by_label.values()]).mean(axis=0)
        return Contours(leads, names, middle, self.pose.axes * (1, -1 if self.pose.mirrored else 1, 1))

    def _leads_on(self, grid: Grid) -> Iterator[tuple[int, tuple[slice, ...], np.ndarray]]:
        for label, outline in self.by_label.items():
            indices, margin = grid.to_indices(outline.grid.corners), 1 + 20 / grid.step * (grid.ndim == 3)
            low, high = np.clip(
                [indices.min(axis=0) - margin, indices.max(axis=0) + margin + 1], 0, grid.size
            ).astype(int)
            if (high > low).all():
                box, lead = (
                    box_between(low, high),
                    outline.lead.astype(np.float32),
                )
                yield label, box, resample(lead, outline.grid, grid.cropped(box), self.in_line, outside=-1)


def _as_one_voxel(grid: Grid) -> Grid:
    return Grid((1, 1, 1), tuple(grid.step * grid.size), grid.centre, grid.direction)


def _without_scraps(mask: np.ndarray, known: np.ndarray) -> np.ndarray:
    pieces = number_pieces(np.ascontiguousarray(mask))
    seen = np.bincount(pieces[known & mask], minlength=pieces.max() + 1)
    return (seen > _SCRAP * seen.max())[pieces]


def _cut(shares: np.ndarray, known: np.ndarray, grid: Grid) -> float:
    """The area in which the field of view cuts a structure, over the volume in view to the power 2/3."""
    if grid.ndim == 2:
        return 0.0
    inside, beyond = np.pad((shares > 0.5) & known, 1), np.pad(~known, 1, constant_values=True)
    faces = [
        np.count_nonzero(inside & np.roll(beyond, 1, axis))
        + np.count_nonzero(inside & np.roll(beyond, -1, axis))
        for axis in (2, 1, 0)
    ]
    voxel = grid.step.prod()
    return float(np.linalg.norm(voxel / grid.step * faces) / max(inside.sum() * voxel, 1) ** (2 / 3))
