"""The two images of a registration. A model looks at one only when a method asks, and only once."""

from dataclasses import dataclass, field, replace

from sonofuse.anatomy.pose import Pose
from sonofuse.core.image import Image
from sonofuse.core.modality import evident_modality
from sonofuse.filters.resample import resample
from sonofuse.models.catalogue import load_model
from sonofuse.models.detection import Detection, Prediction
from sonofuse.models.model import Model
from sonofuse.models.recognition import recognise_modality
from sonofuse.registration.point_pairs import Pairs


@dataclass(eq=False)
class Side:
    image: Image
    own_model: Model | None = None
    """The user's, in place of the bundled one."""
    mask: Image | None = None
    """The region to fit. A model still sees the whole image, so that it finds the organ."""

    @property
    def fitted_image(self) -> Image:
        if self.mask is None:
            return self.image
        inside = resample(self.mask.volume, self.mask.grid, self.image.grid, nearest=True) > 0
        known = self.image.field_of_view
        return replace(self.image, field_of_view=inside if known is None else inside & known)

    def fitted(self, prediction: Prediction) -> Prediction:
        if self.mask is None:
            return prediction
        inside = resample(self.mask.volume, self.mask.grid, prediction.grid, nearest=True) > 0
        return replace(
            prediction, known=prediction.known & inside, probabilities=prediction.probabilities * inside
        )


@dataclass(eq=False)
class Source(Side):
    """One frame of the echo."""

    near: Pose | None = None
    """Where the last frame showed the organ."""
    pairs: Pairs | None = None
    _detection: Detection | None = None

    @property
    def detection(self) -> Detection:
        self._detection = self._detection or load_model(self.own_model or "us").detect(self.image, self.near)
        return self._detection


@dataclass(eq=False)
class Target(Side):
    """The scan. What is learned of it is kept for the next echo."""

    modality: str | None = None
    stated_modality: str | None = field(init=False)
    """By the user or the header, not guessed."""
    _is_settled: bool = field(init=False)
    _detections: dict[Model, Detection] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.stated_modality = self.modality or self.image.modality
        self._is_settled = bool(self.stated_modality)
        self.modality = self.stated_modality or evident_modality(self.image)

    @property
    def is_echo(self) -> bool:
        return self.modality == "us"

    @property
    def model(self) -> Model:
        if self.own_model:
            return self.own_model
        if not (self.modality and self._is_settled):
            self.modality, self._is_settled = recognise_modality(self.image, self.detection_by), True
        return load_model(self.modality)

    @property
    def detection(self) -> Detection:
        return self.detection_by(self.model)

    def detection_by(self, model: Model) -> Detection:
        if model not in self._detections:
            self._detections[model] = model.detect(self.image)
        return self._detections[model]
