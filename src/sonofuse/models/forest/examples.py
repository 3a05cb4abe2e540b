"""Labelled images, and the patches that are drawn from them."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.ndimage import distance_transform_edt

from sonofuse.anatomy.pose import Pose
from sonofuse.core.grid import Grid
from sonofuse.core.parallel import kernel
from sonofuse.filters.morphology import dilate, erode
from sonofuse.filters.resample import resample_labels
from sonofuse.models.forest import channels as kinds
from sonofuse.models.forest.channels import Channels
from sonofuse.models.forest.forest import EDGE
from sonofuse.models.forest.roi import Roi
from sonofuse.models.locator.locator import Tolerance
from sonofuse.models.locator.training import random_distortions, random_errors
from sonofuse.models.preprocessing import Preprocessed

FEATURES = 1024
_LOCATOR_ERROR = Tolerance(shift=0.12, tilt=0.17, roll=0.45, scale=0.09)


@dataclass(frozen=True, eq=False)
class Example:
    preprocessed: Preprocessed
    regions: np.ndarray
    """Labels renumbered from 1."""
    grid: Grid
    """Of the regions."""
    pose: Pose
    landmarks: np.ndarray

    def located(self, mirror: bool, rng: np.random.Generator) -> tuple[Pose, np.ndarray]:
        """The pose as the locator might find it, and a distortion of its frame that makes another subject."""
        (shift,), (turn,), (scale,) = random_errors(
            _LOCATOR_ERROR, rng.uniform(size=(1, 4)), self.grid.ndim, rng
        )
        pose = Pose(self.pose.frame(shift * self.pose.size), self.pose.axes, self.pose.size * scale)
        return pose, random_distortions(1, self.grid.ndim, mirror, rng)[0] @ turn

    def view(self, box: Roi, mirror: bool, rng: np.random.Generator) -> tuple[Grid, np.ndarray, np.ndarray]:
        """The box at such a pose, and the image in it."""
        grid = box.grid(*self.located(mirror, rng))
        grey, known = self.preprocessed.on(grid)
        return grid, 255 * (grey / 255) ** float(np.exp(rng.normal(0, 0.12))), known

    def patches(
        self, channels: Channels, grid: Grid, edged: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Voxels (z, y, x), mostly near edges, with their label patches and offsets to the landmarks.

        `edged` says of each region whether its boundary is an edge.
        """
        regions = resample_labels(self.regions, self.grid, grid, extend=True)
        edges = boundaries(np.where(edged, np.arange(len(edged)), 0).astype(np.uint8)[regions])
        edges &= erode(channels.known)  # labels that stop at the rim of the cone do not make it an edge
        half = np.array(channels.box.patch) // 2
        near = dilate(boundaries(regions), half[0])
        candidates = np.flatnonzero(channels.wanted)
        odds = np.cumsum(np.where(near.ravel()[candidates], 1.0, 0.4))
        chosen = candidates[np.searchsorted(odds, np.sort(rng.uniform(0, odds[-1], count)))]
        voxels = np.column_stack(np.unravel_index(chosen, regions.shape))
        padded = np.pad(regions + np.uint8(EDGE) * edges, [(h, h) for h in half], mode="edge")
        windows = np.lib.stride_tricks.sliding_window_view(padded, channels.box.patch)
        offsets = grid.to_indices(self.landmarks) - voxels[:, None, ::-1]
        return voxels, windows[tuple(voxels.T)].reshape(count, -1), offsets.astype(np.float32)


def boundaries(labels: np.ndarray) -> np.ndarray:
    """The voxels on either side of a change of label."""
    out = np.zeros(labels.shape, bool)
    for axis in range(3):
        along, marks = np.moveaxis(labels, axis, 0), np.moveaxis(out, axis, 0)
        change = along[1:] != along[:-1]
        marks[1:] |= change
        marks[:-1] |= change
    return out


def dilate_cavity(regions: np.ndarray, grid: Grid, cavity: int, distance: float) -> np.ndarray:
    """The regions with one of them grown by a distance, over whatever lies around it."""
    if not distance:
        return regions
    return np.where(
        distance_transform_edt(regions != cavity, grid.step[::-1]) <= distance, np.uint8(cavity), regions
    )


def random_features(box: Roi, context: int, rng: np.random.Generator) -> np.ndarray:
    """Candidate features: a channel at an offset, alone or less the same channel at another offset."""
    groups = [
        (kinds.INTENSITY, 9),
        (kinds.GRADIENT, 1),
        (kinds.ORIENTED, 2),
        ((kinds.PHASE, kinds.OUTWARD), 3),
        (kinds.POSITION, 0.8),
        (range(kinds.CONTEXT, kinds.channel_count(context)), 8),
    ]
    choices = [channel for group, _ in groups for channel in group]
    odds = np.array([weight / len(group) for group, weight in groups for _ in group])
    features = np.zeros((FEATURES, 2, 4), np.int8)
    features[..., 0] = rng.choice(choices, (FEATURES, 1), p=odds / odds.sum())
    spread = box.reach * rng.choice([0.12, 0.25, 0.55], (FEATURES, 2, 1))
    features[..., 1:] = (
        np.clip(np.round(rng.normal(0, spread, (FEATURES, 2, 3))), -box.reach, box.reach) * box.spread
    )
    alone = (rng.uniform(size=FEATURES) < 0.5) | np.isin(features[:, 0, 0], kinds.POSITION)
    features[alone, 1] = kinds.NEUTRAL, 0, 0, 0
    return features


@kernel
def read_features(stack: np.ndarray, places: np.ndarray, steps: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(places)):
        for feature in range(len(steps)):
            one, other = (
                stack[np.uint32(places[row] + steps[feature, 0])],
                stack[np.uint32(places[row] + steps[feature, 1])],
            )
            out[row, feature] = min(max(np.int32(one) - np.int32(other), -128), 127)
