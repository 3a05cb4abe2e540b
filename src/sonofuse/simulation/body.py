"""A whole subject, ready to be scanned."""

from dataclasses import dataclass

import numpy as np

from sonofuse.anatomy.pose import Pose, organ_landmarks, organ_pose, organ_roles
from sonofuse.anatomy.structures import AORTA, LA, LV, MYOCARDIUM, PULMONARY, RA, ROLES, RV, STRUCTURES
from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, Chain, PointMap, Transform
from sonofuse.filters.morphology import dilate
from sonofuse.filters.resample import resample, resample_labels
from sonofuse.filters.smooth import gaussian
from sonofuse.simulation.canvas import LABELS, Canvas, Material
from sonofuse.simulation.chest import paint_chest, patient_axes
from sonofuse.simulation.fields import random_warp
from sonofuse.simulation.heart import paint_heart
from sonofuse.simulation.proportions import Proportions

CANVAS = Grid((200, 200, 180), (1.6, 1.6, 1.6), np.array([-145.0, -165.0, -165.0]))
_BELOW_VALVES = np.s_[:104, :, :]  # of the canvas: the outflow tract would tilt the long axis
_VENTRICLES = Grid((64, 56, 56), (2.8, 2.8, 2.8), np.array([-62.0, -77.0, -132.0]))
_MATERIALS = {
    RV: Material.RV,
    MYOCARDIUM: Material.MYOCARDIUM,
    LV: Material.LV,
    LA: Material.LA,
    RA: Material.RA,
    AORTA: Material.AORTA,
    PULMONARY: Material.PULMONARY,
}


@dataclass(frozen=True, eq=False)
class Body:
    tissues: np.ndarray
    to_canvas: Transform
    pose: Pose
    """Of the left ventricle."""
    landmarks: np.ndarray
    """As `HEART_LANDMARKS` names them."""
    patient_axes: np.ndarray
    """The directions left, posterior and superior, as columns."""

    @classmethod
    def draw(cls, rng: np.random.Generator, heart: Proportions | None = None) -> Body:
        """A random subject, from a small child to a large adult."""
        canvas, axes, valves = _paint(heart or Proportions.draw(rng), rng)
        scale = rng.uniform(0.55, 0.85) if rng.uniform() < 0.12 else rng.uniform(0.9, 1.13)
        shrunk = Affine.from_linear(np.eye(3) / scale)
        warps = [
            random_warp(np.zeros(3), size, rng.uniform(0.3, 1) * most, rng)
            for size, most in ((75, 6), (28, 2))
        ]
        to_canvas = Chain((shrunk, *warps))
        grid = _VENTRICLES.moved(shrunk.inverse().matrix)
        ventricles = canvas.tissues[_BELOW_VALVES], CANVAS.cropped(_BELOW_VALVES)
        labels = LABELS[resample(*ventricles, grid, to_canvas, nearest=True, detail=9 * scale)]
        pose, placed = organ_pose(labels, grid, ROLES), scale * valves
        for _ in range(5):
            placed += scale * (valves - to_canvas(placed))
        landmarks = np.vstack([organ_landmarks(labels == LV, grid, pose), placed])
        return cls(canvas.tissues, to_canvas, pose, landmarks, axes)

    @classmethod
    def around(cls, labels: Image, rng: np.random.Generator) -> Body:
        """A subject with the given heart, in the labels' own space, and random surroundings.

        Labels that are numbered as `STRUCTURES` keep their meaning. Otherwise the enclosed label is the LV, the label
        around it muscle, and any other the RV. Atria and vessels that the labels lack are random.
        """
        if labels.grid.ndim == 2 or labels.grid.spacing is None or not labels.volume.any():
            raise InputError(
                labels.name, "is no 3D label map with a spacing and a label", "Give one that is."
            )
        values, compact = np.unique(np.append(labels.volume, 0), return_inverse=True)
        given = compact[:-1].reshape(labels.grid.shape)
        roles = organ_roles(given)
        renamed = np.full(len(values), RV, np.uint8)
        renamed[[roles.wall, roles.cavity, 0]] = MYOCARDIUM, LV, 0
        if values[roles.cavity] == LV and set(values[1:]) <= set(STRUCTURES.values()):
            renamed = values.astype(np.uint8)
        named = renamed[given]
        pose = organ_pose(given, labels.grid, roles)
        landmarks = organ_landmarks(named == LV, labels.grid, pose)
        apex, base, septal, lateral = landmarks
        to_canvas = Affine.from_linear(pose.axes, base).inverse()
        heart = Proportions(
            float(np.linalg.norm(septal - lateral)) / 2, float(np.linalg.norm(base - apex)), 8, 28
        )
        canvas, axes, valves = _paint(heart, rng)
        _transplant(canvas.tissues, resample_labels(named, labels.grid, CANVAS, to_canvas.inverse()))
        valves = to_canvas.inverse()(valves)
        for row, beyond in enumerate((LA, AORTA)):
            if (mouth := dilate(named == LV, 2) & (named == beyond)).any():
                valves[row] = labels.grid.points(mouth).mean(axis=0)
        return cls(canvas.tissues, to_canvas, pose, np.vstack([landmarks, valves]), pose.axes @ axes)

    def tissues_on(self, grid: Grid, to_body: PointMap, detail: float = 7.0) -> np.ndarray:
        """The kind of tissue at each voxel of a grid."""
        return resample(
            self.tissues,
            CANVAS,
            grid,
            lambda points: self.to_canvas(to_body(points)),
            nearest=True,
            outside=None,
            detail=detail,
        )


@dataclass(frozen=True, eq=False)
class Acquisition:
    """A simulated image, and the truth about it."""

    image: Image
    labels: Image
    to_body: Transform
    pose: Pose
    landmarks: np.ndarray

    @classmethod
    def from_tissues(
        cls, body: Body, image: Image, tissues: np.ndarray, placement: Affine, to_body: Transform
    ) -> Acquisition:
        """`placement` is the rigid part of `to_body`."""
        back = placement.inverse()
        return cls(
            image, Image(LABELS[tissues], image.grid), to_body, body.pose.moved(back), back(body.landmarks)
        )


def _paint(heart: Proportions, rng: np.random.Generator) -> tuple[Canvas, np.ndarray, np.ndarray]:
    """The tissues, the patient's axes, and the centres of the mitral and aortic valves."""
    canvas, axes = Canvas(CANVAS), patient_axes(rng)
    paint_chest(canvas, heart, axes, rng)
    valves = paint_heart(canvas, heart, rng)
    return canvas, axes, np.array([valves.mitral.centre, valves.aortic.centre])


def _transplant(tissues: np.ndarray, labels: np.ndarray) -> None:
    """Replace painted structures with labelled ones, and give those a thin wall where they have none."""
    given = {RV, MYOCARDIUM, LV, *np.unique(labels).tolist()} - {0}
    tissues[np.isin(LABELS, list(given))[tissues]] = Material.HEART_FAT
    valves_stay_open = np.isin(LABELS, list({LA, AORTA} - given))[tissues] & ~dilate(labels == MYOCARDIUM)
    tissues[(gaussian(labels > 0, 1.3) > 0.08) & ~valves_stay_open] = Material.THIN_WALL
    for label in given:
        tissues[labels == label] = _MATERIALS[label]
