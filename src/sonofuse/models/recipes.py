"""How the bundled models are made: from simulation alone, so that they are free for any use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sonofuse.anatomy.structures import HEART_LANDMARKS, LANDMARKS, ROLES, STRUCTURES
from sonofuse.core.grid import Grid
from sonofuse.core.parallel import own_threads
from sonofuse.core.progress import Progress, part, silent
from sonofuse.models import subjects
from sonofuse.models.forest.cascade import Cascade
from sonofuse.models.forest.examples import Example
from sonofuse.models.forest.roi import Roi
from sonofuse.models.forest.training import Effort, Task, fit_box, locator_for, train_cascade
from sonofuse.models.network.frame import probe_frame, upright_frame
from sonofuse.models.network.lessons import Lesson, echo_lesson, scan_lesson
from sonofuse.models.network.model import NetworkModel
from sonofuse.models.network.reading import Reading
from sonofuse.models.network.unet import UNet
from sonofuse.models.preprocessing import Preprocessed
lazy from sonofuse.models.network.training import train_network

_TASK = Task(
    tuple(STRUCTURES.values()),
    (True,) * len(STRUCTURES),
    ROLES,
    HEART_LANDMARKS,
    subjects.RESOLUTION,
    mirror=False,
)


@dataclass(frozen=True)
class Recipe:
    modality: str
    examples: Callable[[], Sequence[Example]]
    steps: int
    """Of the network's training."""
    effort: Effort
    negatives: Callable[[], Sequence[Preprocessed]] = list
    """A scan shows plenty that is not heart. A cone shows little else, so an echo's model needs other cones."""
    task: Task = _TASK

    def build(self, progress: Progress = silent) -> NetworkModel:
        """The same recipe gives the same model on the same kind of processor."""
        progress("Simulating", 0)
        examples, locator = self.examples(), None
        with own_threads:
            box = fit_box(examples, self.task.resolution)
            if self.modality != "us":
                rng = np.random.default_rng(1)
                locator = locator_for(
                    examples, box, self.effort.locator_steps, rng, part(progress, 0.2, 0.35)
                )
        network = self._network(examples, box.ndim, part(progress, 0.35, 0.92))
        return NetworkModel(
            self.modality, network, self._forest(examples, box, network, part(progress, 0.92, 1)), locator
        )

    def _network(self, examples: Sequence[Example], ndim: int, progress: Progress) -> UNet:
        shown = [
            *((example.preprocessed, example) for example in examples),
            *((seen, None) for seen in self.negatives()),
        ]
        frames = [_from_probe(seen) for seen, _ in shown] if self.modality == "us" else []

        def lesson(rng: np.random.Generator) -> Lesson:
            seen, example = shown[index := int(rng.integers(len(shown)))]
            return (
                echo_lesson(seen, frames[index], example, rng)
                if frames
                else scan_lesson(examples[index], rng)
            )

        return train_network(
            lesson, ndim, len(STRUCTURES) + 1, self.steps, np.random.default_rng(0), progress
        )

    @own_threads
    def _forest(self, examples: Sequence[Example], box: Roi, network: UNet, progress: Progress) -> Cascade:
        def labelled(example: Example, grid: Grid, known: np.ndarray) -> np.ndarray:
            seen = example.preprocessed
            frame = _from_probe(seen) if self.modality == "us" else upright_frame(example.pose)
            return Reading.from_frame(network, seen, frame).on(grid, known)

        return train_cascade(
            examples, box, self.task, self.effort, np.random.default_rng(2), None, progress, labelled
        )


def _from_probe(seen: Preprocessed) -> Grid:
    """A simulated probe looks along the last axis."""
    return probe_frame(seen, seen.grid.centre - 1e6 * np.eye(3)[seen.grid.ndim - 1])


RECIPES = {
    "us": Recipe(
        "us",
        lambda: subjects.draw(subjects.echo_example, 0, 4000),
        6000,
        Effort(forests=1, views=400, min_leaf=24),
        lambda: subjects.draw(subjects.echo_negative, 3, 200),
    ),
    "us2d": Recipe(
        "us",
        lambda: [view for views in subjects.draw(subjects.flat_examples, 4, 1000) for view in views],
        2400,
        Effort(forests=1, views=1200, patches=250, min_leaf=24),
        lambda: subjects.draw(subjects.flat_negative, 5, 333),
        replace(_TASK, landmark_names=LANDMARKS, resolution=subjects.FLAT_RESOLUTION),
    ),
    "ct": Recipe(
        "ct",
        lambda: subjects.draw(subjects.ct_example, 1, 1600),
        1600,
        Effort(locator_steps=3000, forests=1, views=250, min_leaf=28),
    ),
    "mr": Recipe(
        "mr",
        lambda: subjects.draw(subjects.mr_example, 2, 2400),
        2400,
        Effort(locator_steps=4500, forests=1, views=250, min_leaf=28),
    ),
}
