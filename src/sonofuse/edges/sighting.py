"""What a model makes of one image."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.edges.locator import Contrast, Guesses
from sonofuse.edges.model import Model, Prediction
from sonofuse.edges.working import Working
from sonofuse.filters.organ import Pose

RECOGNISED = 0.0
"""The confidence below which the organ is probably not in the image."""
SURE = 2.5
"""The confidence above which it has been found beyond reasonable doubt."""
_COHERENT = 0.2
_CONTENDER = 4.0  # a pose this close in confidence to the best deserves a look


@dataclass(frozen=True, eq=False)
class Sighting:
    model: Model
    working: Working
    contrast: Contrast
    guesses: Guesses
    rank: int = 0
    """Which of the guesses is taken for the organ."""

    @classmethod
    def of(cls, image: Image, model: Model, near: Pose | None = None) -> Sighting:
        """Search the image for the organ, or look only `near` a pose."""
        working = _prepare(image, model)
        contrast = Contrast.of(working, model.box.size)
        guesses = model.locator.search(contrast) if near is None else model.locator.settle(contrast, near)
        # Among thousands of guesses, some find a small heart in any noise.
        ceiling = 60 * (working.coherence() - _COHERENT)
        return cls(model, working, contrast, replace(guesses, scores=np.minimum(guesses.scores, ceiling)))

    def near(self, pose: Pose) -> Sighting:
        return replace(self, guesses=self.model.locator.settle(self.contrast, pose), rank=0)

    @property
    def pose(self) -> Pose:
        return self.guesses.pose(self.rank)

    @property
    def confidence(self) -> float:
        """The locator's log-odds that the organ has this pose."""
        return float(self.guesses.scores[self.rank])

    @cached_property
    def prediction(self) -> Prediction:
        return self.model.predict(self.working, self.pose)

    def contenders(self) -> list[Sighting]:
        """The other poses that are nearly as likely."""
        scores = self.guesses.scores[:3]
        return [
            replace(self, rank=rank)
            for rank in range(1, len(scores))
            if scores[rank] > scores[0] - _CONTENDER
        ]


def _prepare(image: Image, model: Model) -> Working:
    """The image at the model's resolution, or a message that says why the model does not apply to it."""
    if image.grid.ndim != model.box.ndim:
        raise InputError(
            f"{image.name} is {image.grid.ndim}D, but the model is for {model.box.ndim}D images. "
            "Choose or train a model for this kind of image."
        )
    if model.in_pixels:
        image = replace(image, grid=replace(image.grid, spacing=None))
    elif image.grid.spacing is None:
        raise InputError(f"{image.name} has no spacing, which the model needs. Give it with --spacing.")
    extent = (image.grid.step * image.grid.size)[: image.grid.ndim] / model.box.size
    if extent.prod() > 5000 or extent.max() < 0.2:
        raise InputError(
            f"{image.name} is {'×'.join(f'{side * model.box.size:.3g}' for side in extent)} across, and the model's "
            f"organ about {model.box.size:.3g}. Correct the spacing with --spacing, or use no model."
        )
    return Working.of(image, model.box.resolution)
