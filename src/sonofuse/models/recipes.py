"""How the bundled models are made: from simulation alone, so that they are free for any use."""

import numpy as np

from sonofuse.anatomy.pose import LANDMARKS
from sonofuse.anatomy.structures import ROLES
from sonofuse.core.parallel import own_threads, thread_map
from sonofuse.core.progress import Progress, part, silent
from sonofuse.models.forest.examples import Example
from sonofuse.models.forest.training import Effort, Task, train_model
from sonofuse.models.model import Model
from sonofuse.models.preprocessing import Preprocessed
from sonofuse.simulation.body import Body
from sonofuse.simulation.negatives import negative_echo
from sonofuse.simulation.pairs import SCANNERS

_TASK = Task(labels=(1, 2, 3, 4), edged=(True,) * 4, roles=ROLES, landmark_names=LANDMARKS, resolution=2.0)
_SPACING = 1.8  # mm: simulating any finer would be lost at the working resolution

RECIPES = {  # the number of subjects, and the effort
    "us": (3600, Effort(locator_steps=6000, views=450, min_leaf=32)),
    "ct": (1200, Effort(locator_steps=2500, views=300, min_leaf=24)),
    "mr": (2400, Effort(locator_steps=4500, views=400, min_leaf=26)),
}


@own_threads
def build_model(modality: str, subjects: int, effort: Effort, progress: Progress = silent) -> Model:
    """Simulate subjects and train on them. The same arguments give the same model."""

    def example(seed: int) -> Example:
        rng = np.random.default_rng([list(SCANNERS).index(modality), seed])
        seen = SCANNERS[modality](Body.draw(rng), rng, _SPACING)
        preprocessed = Preprocessed.from_image(seen.image, _TASK.resolution)
        return Example(preprocessed, seen.labels.volume, seen.labels.grid, seen.pose, seen.landmarks)

    def negative(seed: int) -> Preprocessed:
        return Preprocessed.from_image(
            negative_echo(np.random.default_rng([len(SCANNERS), seed]), _SPACING), _TASK.resolution
        )

    progress("Simulating", 0)
    examples = thread_map(example, range(subjects))
    # A scan shows plenty that is not heart. A cone shows little else, so the echo model needs other cones.
    negatives = thread_map(negative, range(subjects // 9 if modality == "us" else 0))
    return train_model(examples, _TASK, effort, progress=part(progress, 0.3, 1), negatives=negatives)
