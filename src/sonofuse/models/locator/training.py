"""Teaching the locator, by showing it candidates whose errors are known."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.core.parallel import thread_map
from sonofuse.core.progress import Progress
from sonofuse.core.transforms import rotation
from sonofuse.models.locator.locator import (
    INPUTS,
    OUTPUTS,
    TOLERANCES,
    Candidates,
    Contrast,
    Locator,
    Tolerance,
)
from sonofuse.models.locator.perceptron import Loss, Perceptron

_HIDDEN = (320, 256, 128)
_IMAGES, _RIGHT, _NEAR, _FAR = 16, 10, 3, 3  # a batch: images, and for each the candidates of three kinds
_SEARCHED = 400  # images in which each step's mistakes are collected for the next


def train_locator(
    contrasts: Sequence[Contrast],
    poses: Sequence[Pose],
    steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Locator:
    """Each step learns to reject the mistakes of the one before."""
    low, high = np.log(np.percentile([pose.size for pose in poses], (2, 98)))
    count = int((high - low) / 0.55) + 1
    locator = Locator((), tuple(np.exp(low + (high - low) * (np.arange(count) + 0.5) / count).tolist()))
    candidates = thread_map(locator.scatter, contrasts)
    noise = rng.normal(0, 0.25, (1 << 20)).astype(np.float32)

    for step, tolerance in enumerate(TOLERANCES):
        progress("Learning to find the organ", step / len(TOLERANCES))
        if step:
            advance = partial(_advance, locator, step - 1)
            candidates = thread_map(advance, zip(contrasts[:_SEARCHED], candidates, strict=False))
        decoys = [
            (image, found[~found.near(truth, 0.55, np.inf)])
            for image, found, truth in zip(contrasts, candidates, poses, strict=False)
        ]
        draw = partial(_batch, contrasts, poses, decoys, tolerance, noise)
        network = Perceptron.random((INPUTS, *_HIDDEN, OUTPUTS), rng).trained(draw, steps, rng)
        locator = Locator((*locator.networks, network), locator.sizes)
    return locator


def _advance(locator: Locator, step: int, searched: tuple[Contrast, Candidates]) -> Candidates:
    return locator.advance(*searched, step)


def random_errors(
    tolerance: Tolerance, reach: np.ndarray, ndim: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Shifts, turns and scales of candidates in the organ's frame. Each row of `reach` scales the tolerance."""
    count = len(reach)
    shift, tilt, roll, scale = (reach * tolerance).T
    directions, hinges = rng.normal(size=(2, count, 3))
    hinges[:, 2] = 0
    if ndim == 2:
        directions[:, 1] = hinges[:, 0] = roll = 0
    if tolerance.tilt == np.pi and ndim == 3:
        tilt = np.arccos(rng.uniform(-1, 1, count))
    signs = rng.choice((-1, 1), (2, count))
    turns = rotation(_sized(hinges, tilt)) @ rotation(np.outer(roll * signs[0], (0, 0, 1)))
    return _sized(directions, shift), turns, np.exp(scale * signs[1])


def random_distortions(count: int, ndim: int, mirror: bool, rng: np.random.Generator) -> np.ndarray:
    """Stretches of the organ's frame that make one subject look like another. They keep its z axis."""
    matrices = np.eye(3) + rng.normal(0, 0.05, (count, 3, 3)) * [[1, 0.5, 0], [0, 1, 0], [0.5, 0.5, 1]]
    if ndim == 2:
        matrices[:, 1] = matrices[:, :, 1] = (0, 1, 0)
    elif mirror:  # a file without patient orientation may hold a mirror image
        matrices[:, :, 1] *= rng.choice((-1, 1), (count, 1))
    return matrices


def _sized(vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return vectors * (lengths / np.linalg.norm(vectors, axis=1))[:, None]


def _batch(
    contrasts: Sequence[Contrast],
    poses: Sequence[Pose],
    decoys: Sequence[tuple[Contrast, Candidates]],
    tolerance: Tolerance,
    noise: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Loss]:
    """Candidates within the tolerance, candidates beyond it in one respect, and earlier steps' mistakes."""
    ndim, each = contrasts[0].grid.ndim, _RIGHT + _NEAR + _FAR
    kind = np.tile(np.arange(each), _IMAGES)
    right, near = kind < _RIGHT, (kind >= _RIGHT) & (kind < _RIGHT + _NEAR)
    reach = rng.uniform(size=(len(kind), 4)) ** (0.6, 0.8, 1, 1)
    bounded = [0] + [i for i in (1, 2)[: ndim - 1] if tolerance[i] < np.pi]
    wrong = rng.choice(bounded, near.sum())
    reach[near, wrong] = rng.uniform(
        1.5, np.array([3.5, np.pi / tolerance.tilt, np.pi / tolerance.roll])[wrong] + 0.5
    )
    shifts, turns, scales = random_errors(tolerance, reach, ndim, rng)
    distortions = random_distortions(len(kind), ndim, True, rng)
    places, shapes = np.einsum("nij,nj->ni", distortions, shifts), distortions @ turns * scales[:, None, None]

    inputs = np.empty((len(kind), INPUTS), np.float32)
    for first in range(0, len(kind), each):
        image, rows = int(rng.integers(len(poses))), slice(first, first + each)
        frame = poses[image].axes * poses[image].size
        centres, frames = poses[image].centre + places[rows] @ frame.T, frame @ shapes[rows]
        other, mistakes = decoys[int(rng.integers(len(decoys)))]
        if not len(mistakes.sizes):
            contrasts[image].look(centres, frames, inputs[rows])
            right[rows][-_FAR:] = True
            continue
        contrasts[image].look(centres[:-_FAR], frames[:-_FAR], inputs[rows][:-_FAR])
        far = mistakes[rng.integers(len(mistakes.sizes), size=_FAR)]
        frame = far.axes * far.sizes[:, None, None]
        centres = far.centres + np.einsum("nij,nj->ni", frame, places[rows][-_FAR:] / 2)
        other.look(centres, frame @ shapes[rows][-_FAR:], inputs[rows][-_FAR:])
    start = rng.integers(len(noise) - inputs.size)
    inputs += noise[start : start + inputs.size].reshape(inputs.shape)

    to_truth = -np.einsum("nji,nj->ni", turns, shifts) / scales[:, None]
    targets = np.column_stack([to_truth, turns[:, 2] - (0, 0, 1), turns[:, 0] - (1, 0, 0), -np.log(scales)])
    targets /= tolerance.units

    def loss(outputs: np.ndarray) -> np.ndarray:
        """Cross-entropy for the score, and Huber's loss for the corrections of right candidates."""
        score = 0.5 + 0.5 * np.tanh(outputs[:, 0] / 2) - right
        return np.column_stack(
            [2 * score, np.clip(outputs[:, 1:] - targets, -0.6, 0.6) * right[:, None]]
        ) / len(right)

    return inputs, loss
