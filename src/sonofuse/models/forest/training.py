"""Training a model: the locator, then one forest after another."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sonofuse.anatomy.structures import Roles
from sonofuse.core.grid import Grid, bounding_box
from sonofuse.core.parallel import thread_map
from sonofuse.core.progress import Progress, part, silent
from sonofuse.filters.morphology import dilate
from sonofuse.filters.resample import resample
from sonofuse.models.forest.cascade import Cascade, add_context
from sonofuse.models.forest.channels import Channels, standardise
from sonofuse.models.forest.examples import FEATURES, Example, random_features, read_features
from sonofuse.models.forest.forest import TREES, Forest
from sonofuse.models.forest.model import ForestModel
from sonofuse.models.forest.roi import Roi
from sonofuse.models.forest.tree import Patches, grow_tree, join_trees
from sonofuse.models.locator.locator import Contrast, Locator
from sonofuse.models.locator.training import train_locator

type Prior = Callable[[Example, Grid, np.ndarray], np.ndarray]
"""Probabilities for the first forest to start from, on a grid with its field of view."""


@dataclass(frozen=True)
class Effort:
    """How much training to do. More is slower, and better up to what the examples can teach."""

    locator_steps: int = 1500
    forests: int = 3
    views: int = 360
    """Randomly posed views of the examples, drawn afresh for each forest."""
    patches: int = 900
    """From each view."""
    min_leaf: int = 16

    def scaled(self, factor: float) -> Effort:
        return replace(
            self, locator_steps=math.ceil(self.locator_steps * factor), views=math.ceil(self.views * factor)
        )


@dataclass(frozen=True)
class Task:
    """What the examples' labels and landmarks mean."""

    labels: tuple[int, ...]
    edged: tuple[bool, ...]
    """For each label, whether its boundary is an edge."""
    roles: Roles
    landmark_names: tuple[str, ...]
    resolution: float
    mirror: bool = True
    """Whether the landmarks keep their meaning in a mirror image."""


def train_model(
    examples: Sequence[Example],
    task: Task,
    effort: Effort,
    seed: int = 0,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> ForestModel:
    rng = np.random.default_rng(seed)
    box = fit_box(examples, task.resolution)
    locator = locator_for(examples, box, effort.locator_steps, rng, part(progress, 0, 0.4))
    cascade = train_cascade(examples, box, task, effort, rng, executor, part(progress, 0.4, 1))
    return ForestModel(**vars(cascade), locator=locator, in_pixels=examples[0].grid.spacing is None)


def locator_for(
    examples: Sequence[Example],
    box: Roi,
    steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Locator:
    contrast = partial(Contrast.from_image, size=box.size)
    contrasts = thread_map(contrast, [example.preprocessed for example in examples])
    poses = [example.pose for example in examples]
    return train_locator(contrasts, poses, steps, rng, progress)


def train_cascade(
    examples: Sequence[Example],
    box: Roi,
    task: Task,
    effort: Effort,
    rng: np.random.Generator,
    executor: Executor | None,
    progress: Progress,
    prior: Prior | None = None,
) -> Cascade:
    forests: tuple[Forest, ...] = ()
    for stage in range(effort.forests):
        progress(f"Growing forest {stage + 1} of {effort.forests}", stage / effort.forests)
        # Where there are enough examples, each forest gets its own, and so sees the last one's real mistakes.
        chosen = [
            examples[i % len(examples)] for i in range(stage * effort.views, (stage + 1) * effort.views)
        ]
        features = random_features(box, len(task.labels) if stage or prior else 0, rng)
        landmarks = len(task.landmark_names) if stage == effort.forests - 1 else 0
        samples = _draw_samples(chosen, box, task, prior, forests, features, effort.patches, landmarks, rng)
        # Earlier forests only give context, for which smaller trees do.
        grow = partial(grow_tree, samples, effort.min_leaf * (1 if landmarks else 2))
        trees = (executor.map if executor else thread_map)(grow, rng.integers(1 << 32, size=TREES).tolist())
        forests += (join_trees(list(trees), features),)
        del samples, grow
    return Cascade(box, forests, task.labels, task.roles, task.landmark_names)


def _draw_samples(
    examples: Sequence[Example],
    box: Roi,
    task: Task,
    prior: Prior | None,
    forests: tuple[Forest, ...],
    features: np.ndarray,
    each: int,
    landmarks: int,
    rng: np.random.Generator,
) -> Patches:
    count = len(examples) * each
    samples = Patches(
        np.empty((count, FEATURES), np.int8),
        np.empty((count, 64), np.uint8),
        np.empty((count, landmarks, 3), np.float32),
    )
    streams = rng.spawn(len(examples))

    def draw(index: int) -> None:
        example, rows = examples[index], slice(index * each, (index + 1) * each)
        grid, grey, known = example.view(box, task.mirror, streams[index])
        channels = Channels(box, len(task.labels), standardise(box, grey, known), known)
        add_context(channels, forests, len(task.labels), prior(example, grid, known) if prior else None)
        edged = np.array((False, *task.edged))
        voxels, samples.patches[rows], offsets = example.patches(channels, grid, edged, each, streams[index])
        samples.offsets[rows] = offsets[:, :landmarks]
        read_features(
            channels.stack.ravel(), channels.places(voxels), channels.steps(features), samples.values[rows]
        )

    thread_map(draw, range(len(examples)))
    return samples


def fit_box(examples: Sequence[Example], resolution: float) -> Roi:
    """The smallest box, within 1.5 organ sizes of the centre, that holds all but the rarest labels."""
    size = float(np.median([example.pose.size for example in examples]))
    flat = examples[0].grid.ndim == 2
    half = int(1.5 * size / resolution)
    centre = (half, 0 if flat else half, half)
    room = Roi(np.ones([2 * c + 1 for c in centre], bool), centre, resolution, size)

    def occupied(example: Example) -> np.ndarray:
        return resample(example.regions, example.grid, room.grid(example.pose), nearest=True) > 0

    share = np.array(thread_map(occupied, examples[:100])).mean(axis=0)
    share = np.maximum(share, share[:, ::-1])
    support = dilate(share > 0.08, max(1, round(0.1 * size / resolution)))
    crop = bounding_box(support)
    centre_in_crop = tuple(int(c - part.start) for c, part in zip(centre, crop[::-1], strict=True))
    return Roi(np.ascontiguousarray(support[crop]), centre_in_crop, resolution, size)
