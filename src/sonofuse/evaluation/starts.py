"""Posing an echo at random, as a test of registration needs."""

from dataclasses import replace

import numpy as np

from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine, fit_rigid, random_rotation, rotation
from sonofuse.io.images import map_frames


def near_start(
    echo_points: np.ndarray,
    scan_points: np.ndarray,
    rng: np.random.Generator,
    degrees: tuple[float, float] = (10, 20),
    millimetres: tuple[float, float] = (5, 12),
) -> Affine:
    """The best rigid fit of the points, then a turn about their middle and a shift."""
    axis, direction = random_rotation(rng)[0], random_rotation(rng)[0]
    turn = rotation(axis * np.radians(rng.uniform(*degrees)))
    return Affine.from_linear(
        turn, direction * rng.uniform(*millimetres), scan_points.mean(axis=0)
    ) @ fit_rigid(echo_points, scan_points)


def any_start(rng: np.random.Generator) -> Affine:
    """A uniformly random rotation, and a shift of 400 mm."""
    return Affine.from_linear(random_rotation(rng), 400 * random_rotation(rng)[0])


def with_pose(image: Image, pose: Affine) -> Image:
    """The image with its header changed so that it lies where `pose` takes it."""

    def posed(frame: Image) -> Image:
        return replace(
            frame, grid=frame.grid.moved(pose.matrix), companions=tuple(map(posed, frame.companions))
        )

    return map_frames(image, posed)


def shuffle_axes(image: Image, rng: np.random.Generator) -> Image:
    """The same image in space, stored with its axes in a random order and direction."""
    order, flipped = rng.permutation(3), rng.uniform(size=3) < 0.5
    size = np.array(image.grid.size)[order]
    old_index = Affine.from_linear(
        np.eye(3)[:, order] * np.where(flipped, -1, 1), np.eye(3)[:, order] @ (flipped * (size - 1))
    )

    def shuffled(volume: np.ndarray) -> np.ndarray:
        return np.flip(volume.T.transpose(order), tuple(np.flatnonzero(flipped))).T

    known = None if image.field_of_view is None else shuffled(image.field_of_view)
    grid = Grid.from_affine(size.tolist(), image.grid.affine @ old_index.matrix)
    return replace(image, volume=shuffled(image.volume), grid=grid, field_of_view=known)
