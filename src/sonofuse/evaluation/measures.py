"""How far a transform is from the truth, by points and by labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy.spatial import KDTree

from sonofuse.anatomy.structures import label_numbers
from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid, bounding_box
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, Transform
from sonofuse.filters.resample import resample, sample
from sonofuse.registration.engine.bspline import jacobians

type Labels = Sequence[int | str] | int | str | None

_JACOBIAN_POINTS = 24  # along the echo's longest side


@dataclass(frozen=True, eq=False)
class Truth:
    """What is known of a pair. Each measure is made if what it needs is here."""

    echo_grid: Grid
    points: tuple[np.ndarray, np.ndarray] | None = None
    """The same points in the echo and in the scan."""
    echo_mask: Image | None = None
    scan_mask: Image | None = None
    landmarks: np.ndarray | None = None
    """Points of the echo that lie on the surface of the scan's mask."""

    def measure(self, echo_to_scan: Transform) -> dict[str, float]:
        """Every measure that can be made. Distances are in mm."""
        found: dict[str, float] = {}
        if self.points is not None:
            errors = np.linalg.norm(echo_to_scan(self.points[0]) - self.points[1], axis=1)
            found |= {"point_mean": errors.mean(), "point_max": errors.max()}
        if self.scan_mask is not None and self._landmarks is not None:
            errors = nearest_distances(echo_to_scan(self._landmarks), self._scan_surface)
            found |= {"landmark_mean": errors.mean(), "landmark_hausdorff": errors.max()}
        if self.scan_mask is not None and self.echo_mask is not None:
            found |= self._overlap(self.echo_mask, self.scan_mask, echo_to_scan)
        longest = (self.echo_grid.step * self.echo_grid.size).max()
        volumes = jacobians(echo_to_scan, self.echo_grid.with_step(longest / _JACOBIAN_POINTS).points())
        found |= {"jacobian_min": volumes.min(), "jacobian_max": volumes.max()}
        return {name: float(value) for name, value in found.items()}

    def _overlap(self, echo: Image, scan: Image, echo_to_scan: Transform) -> dict[str, float]:
        """Dice and surface distances, within the echo's field of view where its mask has one."""
        seen = np.ones(echo.grid.shape, bool) if echo.field_of_view is None else echo.field_of_view
        carried = (resample(scan.volume, scan.grid, echo.grid, echo_to_scan) >= 0.5) & seen
        own = echo.volume & seen
        dice = 2 * np.count_nonzero(carried & own) / max(int(carried.sum() + own.sum()), 1)
        moved, targets = echo_to_scan(self._echo_surface), self._scan_surface
        visible = sample(seen, echo.grid, echo_to_scan.inverse()(targets)) > 0.5
        both = np.concatenate([nearest_distances(moved, targets), nearest_distances(targets[visible], moved)])
        return {
            "dice": dice,
            "surface_mean": both.mean(),
            "surface_95": np.percentile(both, 95),
            "surface_hausdorff": both.max(),
        }

    @cached_property
    def _echo_surface(self) -> np.ndarray:
        assert self.echo_mask is not None
        return surface(self.echo_mask)

    @cached_property
    def _scan_surface(self) -> np.ndarray:
        assert self.scan_mask is not None
        return surface(self.scan_mask)

    @cached_property
    def _landmarks(self) -> np.ndarray | None:
        if self.landmarks is not None or self.echo_mask is None:
            return self.landmarks
        return seven_landmarks(self._echo_surface)


def select_labels(labels: Image, wanted: Labels) -> np.ndarray:
    """Where an image holds one of some labels, given as numbers or as text such as `1,2`. By default, any."""
    if wanted is None:
        return labels.volume != 0
    mask = np.isin(labels.volume, label_numbers(wanted)) & (labels.volume != 0)
    if not mask.any():
        raise InputError(labels.name, "holds none of the labels {}", "Check their numbers.", wanted)
    return mask


def surface(mask: Image, interpolate: bool = True) -> np.ndarray:
    """Points half-way between a boolean image's inside and outside, but none on the rim of its field of view.

    Unless thick slices are interpolated first, the distance to the surface is that to the nearest slice.
    """
    if mask.field_of_view is None:  # labels that run into the border end there
        padded = Grid.from_affine(
            [n + 2 for n in mask.grid.size], mask.grid.affine @ Affine.from_linear(np.eye(3), -1).matrix
        )
        mask = Image(np.pad(mask.volume, 1), padded, name=mask.name)
    if not mask.volume.any():
        raise InputError(
            mask.name, "holds none of the labels to compare", "Check the file and the label numbers."
        )
    box = bounding_box(mask.volume, 1)
    cropped = mask.grid.cropped(box)
    grid = (
        cropped.with_step(cropped.step / np.round(cropped.step / cropped.step.min()))
        if interpolate
        else cropped
    )
    inside = resample(mask.volume[box], cropped, grid, outside=None) >= 0.5
    seen = np.ones_like(inside)
    if mask.field_of_view is not None:
        seen = resample(mask.field_of_view[box], cropped, grid, nearest=True, outside=None) > 0
    faces = []
    for axis in range(3):
        within, known = np.moveaxis(inside, axis, 0), np.moveaxis(seen, axis, 0)
        changes = np.moveaxis((within[1:] != within[:-1]) & known[1:] & known[:-1], 0, axis)
        faces.append(np.argwhere(changes) + np.eye(3)[axis] / 2)
    points = grid.to_points(np.concatenate(faces)[:, ::-1])
    if not len(points):
        raise InputError(mask.name, "has labels with no surface inside the image", "Check the label numbers.")
    return points


def nearest_distances(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return KDTree(targets, balanced_tree=False, compact_nodes=False).query(points)[0]


def seven_landmarks(wall: np.ndarray) -> np.ndarray:
    """The paper's landmarks on a ventricle's surface: the apex, then two apical, two middle and two basal.

    The long axis is the surface's own, and the apex is at its narrower end.
    """
    arms = wall - wall.mean(axis=0)
    _, across, along = np.linalg.eigh(arms.T @ arms)[1].T
    height = arms @ along
    if np.cov(height, (arms**2).sum(axis=1) - height**2)[0, 1] < 0:
        height = -height
    share = (height - height.min()) / np.ptp(height)
    rows = [share.argmin()]
    for level in 0.25, 0.5, 0.75:
        gaps = np.abs(share - level)
        ring = np.flatnonzero(gaps <= gaps.min() + 0.02)
        rows += [ring[(arms[ring] @ across).argmin()], ring[(arms[ring] @ across).argmax()]]
    return wall[rows]
