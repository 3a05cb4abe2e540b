"""How the bundled models are made: from simulation alone, so that they are free for any use."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from loky import ProcessPoolExecutor

from sonofuse.anatomy.pose import LANDMARKS, organ_landmarks, organ_pose
from sonofuse.anatomy.structures import LV, ROLES
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.parallel import own_threads, thread_count
from sonofuse.core.progress import Progress, part, silent
from sonofuse.filters.resample import resample_labels
from sonofuse.models.forest.examples import Example
from sonofuse.models.forest.training import Effort, Task, fit_box, train_cascade, train_model
from sonofuse.models.model import Model
from sonofuse.models.network.frame import sector_unit
from sonofuse.models.network.model import NetworkModel
from sonofuse.models.preprocessing import Preprocessed
from sonofuse.simulation.body import Body
from sonofuse.simulation.echo import scan_echo
from sonofuse.simulation.negatives import negative_echo
from sonofuse.simulation.pairs import SCANNERS
from sonofuse.simulation.planes import PLANE_SPACING, apical_views

Drawn = TypeVar("Drawn")

_TASK = Task(labels=(1, 2, 3, 4), edged=(True,) * 4, roles=ROLES, landmark_names=LANDMARKS, resolution=2.0)
_FLAT_TASK = replace(_TASK, resolution=1.2)  # in sector units
_SPACING = 1.8  # mm: simulating any finer would be lost at the working resolution


@own_threads
def build_model(modality: str, subjects: int, effort: Effort, progress: Progress = silent) -> Model:
    """Simulate subjects and train on them. The same arguments give the same model."""
    progress("Simulating", 0)
    examples = _draw(partial(_example, modality), list(SCANNERS).index(modality), subjects)
    # A scan shows plenty that is not heart. A cone shows little else, so the echo model needs other cones.
    negatives = _draw(_negative, len(SCANNERS), subjects // 9 if modality == "us" else 0)
    return train_model(examples, _TASK, effort, progress=part(progress, 0.3, 1), negatives=negatives)


def build_flat_model(subjects: int, effort: Effort, progress: Progress = silent) -> Model:
    """The same for 2D apical views. The network takes the locator's place, and its steps."""
    from sonofuse.models.network.training import train_network

    progress("Simulating", 0)
    examples = [view for views in _draw(_flat_examples, len(SCANNERS) + 1, subjects) for view in views]
    negatives, other = _draw(_flat_negative, len(SCANNERS) + 2, subjects // 3), len(_TASK.labels) + 1
    images = [(e.preprocessed, resample_labels(e.regions, e.grid, e.preprocessed.grid)) for e in examples]
    images += [(seen, np.full(seen.grid.shape, other, np.uint8)) for seen in negatives]
    rng = np.random.default_rng(0)
    network = train_network(images, other + 1, effort.locator_steps, rng, part(progress, 0.3, 0.9))
    with own_threads:
        box = fit_box(examples, _FLAT_TASK.resolution)
        return NetworkModel(
            network, train_cascade(examples, box, _FLAT_TASK, effort, rng, None, part(progress, 0.9, 1))
        )


RECIPES: dict[str, Callable[[Progress], Model]] = {
    "us": partial(build_model, "us", 3600, Effort(locator_steps=6000, views=450, min_leaf=32)),
    "us2d": partial(build_flat_model, 1000, Effort(locator_steps=2000, views=1200, patches=250, min_leaf=24)),
    "ct": partial(build_model, "ct", 1200, Effort(locator_steps=2500, views=300, min_leaf=24)),
    "mr": partial(build_model, "mr", 2400, Effort(locator_steps=4500, views=400, min_leaf=26)),
}


def _draw(simulate: Callable[[np.random.Generator], Drawn], stream: int, count: int) -> list[Drawn]:
    """In processes, because painting a subject is mostly Python."""
    generators = (np.random.default_rng([stream, seed]) for seed in range(count))
    alone = dict.fromkeys(("SONOFUSE_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with ProcessPoolExecutor(thread_count(), env=alone) as pool:
        return list(pool.map(simulate, generators, chunksize=8))


def _example(modality: str, rng: np.random.Generator) -> Example:
    seen = SCANNERS[modality](Body.draw(rng), rng, _SPACING)
    preprocessed = Preprocessed.from_image(seen.image, _TASK.resolution)
    return Example(preprocessed, seen.labels.volume, seen.labels.grid, seen.pose, seen.landmarks)


def _negative(rng: np.random.Generator) -> Preprocessed:
    return Preprocessed.from_image(negative_echo(rng, _SPACING), _TASK.resolution)


def _flat_examples(rng: np.random.Generator) -> list[Example]:
    examples = []
    for image, labels in apical_views(rng):
        seen, grid = _in_sector_units(image)
        pose = organ_pose(labels, grid, ROLES)
        examples.append(Example(seen, labels, grid, pose, organ_landmarks(labels == LV, grid, pose)))
    return examples


def _flat_negative(rng: np.random.Generator) -> Preprocessed:
    """No heart, or a heart from another window than the apex."""
    if rng.uniform() < 0.5:
        return _in_sector_units(negative_echo(rng, PLANE_SPACING, flat=True))[0]
    return _in_sector_units(
        scan_echo(Body.draw(rng), rng, PLANE_SPACING, view="parasternal", flat=True).image
    )[0]


def _in_sector_units(image: Image) -> tuple[Preprocessed, Grid]:
    grid = Grid(image.grid.size, tuple(image.grid.step[:2] / sector_unit(image)))
    return Preprocessed.from_image(Image(image.volume, grid), _FLAT_TASK.resolution), grid
