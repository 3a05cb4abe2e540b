"""The two images of a registration. A model looks at one only when a method asks, and only once."""

from __future__ import annotations

from dataclasses import dataclass, field

from sonofuse.anatomy.pose import Pose
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.modality import MODALITIES, evident_modality
from sonofuse.models.catalogue import load_model
from sonofuse.models.detection import SURE, Detection
from sonofuse.models.model import Model

_SETTLES_MODALITY = SURE + 1.5


@dataclass(eq=False)
class Source:
    """One frame of the echo."""

    image: Image
    own_model: Model | None = None
    """The user's, in place of the bundled one."""
    near: Pose | None = None
    """Where the last frame showed the organ."""
    _detection: Detection | None = None

    @property
    def detection(self) -> Detection:
        self._detection = self._detection or load_model(self.own_model or "us").detect(self.image, self.near)
        return self._detection


@dataclass(eq=False)
class Target:
    """The scan. What is learned of it is kept for the next echo."""

    image: Image
    modality: str | None = None
    own_model: Model | None = None
    _detections: dict[Model, Detection] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.modality = self.modality or self.image.modality or evident_modality(self.image)

    @property
    def is_echo(self) -> bool:
        return self.modality == "us"

    @property
    def model(self) -> Model:
        return load_model(self.own_model or self.modality or self._recognise_modality())

    @property
    def detection(self) -> Detection:
        return self.detection_by(self.model)

    def detection_by(self, model: Model) -> Detection:
        if model not in self._detections:
            self._detections[model] = model.detect(self.image)
        return self._detections[model]

    def _recognise_modality(self) -> str:
        """Where a model is needed and the scan's values leave its kind open, the model that is sure of it."""
        confidences = {name: self.detection_by(load_model(name)).confidence for name in MODALITIES}
        if max(confidences.values()) < _SETTLES_MODALITY:
            cause = "does not say what kind of scan it is, and its values leave it open"
            raise InputError(self.image.name, cause, "Give --modality ct, mr or us.")
        self.modality = max(confidences, key=confidences.__getitem__)
        return self.modality
