"""The model that `train` makes: a locator that finds the organ, and structured forests that map it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from sonofuse.anatomy.pose import Pose
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.provenance import Provenance
from sonofuse.io.reading import FilePath
from sonofuse.models.detection import Detection, Prediction
from sonofuse.models.forest.arrays import pack_cascade, pack_locator, unpack_cascade, unpack_locator
from sonofuse.models.forest.cascade import Cascade
from sonofuse.models.locator.locator import Candidates, Contrast, Locator
from sonofuse.models.preprocessing import Preprocessed
from sonofuse.models.serialization import Contents, write_contents

FORMAT = 1
# The order of the description is a part of a model's fingerprint.
_KEYS = (
    "labels",
    "roles",
    "landmarks",
    "in_pixels",
    "resolution",
    "size",
    "centre",
    "search_sizes",
    "layers",
    "forests",
)
_CONTENDER = 4.0  # a pose this close in confidence to the best deserves a look


@dataclass(frozen=True, eq=False, repr=False)
class ForestModel(Cascade):
    locator: Locator
    in_pixels: bool
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def from_contents(cls, contents: Contents, provenance: Provenance) -> ForestModel:
        cascade, in_pixels = unpack_cascade(contents), bool(contents.description["in_pixels"])
        return cls(
            **vars(cascade),
            locator=unpack_locator(contents, cascade.box),
            in_pixels=in_pixels,
            provenance=provenance,
        )

    def to_contents(self) -> Contents:
        (description, arrays), (search, networks) = pack_cascade(self), pack_locator(self.locator)
        merged = description | search | {"in_pixels": self.in_pixels}
        return Contents(FORMAT, {key: merged[key] for key in _KEYS}, arrays | networks)

    @cached_property
    def fingerprint(self) -> str:
        return self.to_contents().digest()

    def save(self, path: FilePath) -> None:
        write_contents(self.to_contents(), path, self)

    def detect(self, image: Image, near: Pose | None = None) -> Detection:
        preprocessed = _preprocess(image, self)
        contrast = Contrast.from_image(preprocessed, self.box.size)
        candidates = self.locator.search(contrast) if near is None else self.locator.settle(contrast, near)
        return _ForestDetection(self, preprocessed, contrast, candidates, preprocessed.confidence_ceiling())

    def __repr__(self) -> str:
        unit = "pixels" if self.in_pixels else "mm"
        return (
            f"Model({self.box.ndim}D, labels {', '.join(map(str, self.labels))}, {len(self.forests)} forests, "
            f"working resolution {self.box.resolution:.3g} {unit}, landmarks {', '.join(self.landmark_names)})"
        )


@dataclass(frozen=True, eq=False)
class _ForestDetection:
    model: ForestModel
    preprocessed: Preprocessed
    contrast: Contrast
    candidates: Candidates
    ceiling: float
    """Of the confidence."""
    rank: int = 0
    """Which of the candidates is taken for the organ."""

    @property
    def pose(self) -> Pose:
        return self.candidates.pose(self.rank)

    @property
    def confidence(self) -> float:
        return min(float(self.candidates.scores[self.rank]), self.ceiling)

    @cached_property
    def prediction(self) -> Prediction:
        return self.model.predict(self.preprocessed, self.pose)

    def near(self, pose: Pose) -> Detection:
        return replace(self, candidates=self.model.locator.settle(self.contrast, pose), rank=0)

    def contenders(self) -> list[Detection]:
        best, *others = (replace(self, rank=rank) for rank in range(min(3, len(self.candidates.scores))))
        return [other for other in others if other.confidence > best.confidence - _CONTENDER]


def _preprocess(image: Image, model: ForestModel) -> Preprocessed:
    """The image at the model's resolution, or a message that says why the model does not apply to it."""
    if image.grid.ndim != model.box.ndim:
        raise InputError(
            image.name,
            f"is {image.grid.ndim:d}D, but the model is for {model.box.ndim:d}D images",
            "Choose or train a model for this kind of image.",
        )
    if model.in_pixels:
        image = replace(image, grid=replace(image.grid, spacing=None))
    elif image.grid.spacing is None:
        raise InputError(image.name, "has no spacing, which the model needs", "Give it with --spacing.")
    extent = (image.grid.step * image.grid.size)[: image.grid.ndim] / model.box.size
    if extent.prod() > 5000 or extent.max() < 0.2:
        raise InputError(
            image.name,
            f"is {{}} across, and the model's organ about {model.box.size:.3g}",
            "Correct the spacing with --spacing, or use no model.",
            "×".join(f"{side * model.box.size:.3g}" for side in extent),
        )
    return Preprocessed.from_image(image, model.box.resolution)
