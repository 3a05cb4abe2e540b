"""The model that `train` makes: a locator that finds the organ, and structured forests that map it."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from sonofuse.anatomy.pose import Pose
from sonofuse.core.image import Image
from sonofuse.core.provenance import Provenance
from sonofuse.core.transforms import Affine
from sonofuse.io.reading import FilePath
from sonofuse.models.detection import Detection, Prediction, Structures
from sonofuse.models.forest.arrays import pack_cascade, pack_locator, unpack_cascade, unpack_locator
from sonofuse.models.forest.cascade import Cascade
from sonofuse.models.forest.channels import standardise
from sonofuse.models.locator.locator import Locator
from sonofuse.models.locator.search import Search
from sonofuse.models.preprocessing import Preprocessed, require_fit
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
        if self.in_pixels:
            image = replace(image, grid=replace(image.grid, spacing=(1, 1, 1)))
        require_fit(image, self.box.ndim, self.box.size)
        seen = Preprocessed.from_image(image, self.box.resolution)
        return _ForestDetection.from_image(self.locator, seen, self.box.size, near, cascade=self)

    def __repr__(self) -> str:
        unit = "pixels" if self.in_pixels else "mm"
        return (
            f"Model({self.box.ndim}D, labels {', '.join(map(str, self.labels))}, {len(self.forests)} forests, "
            f"working resolution {self.box.resolution:.3g} {unit}, landmarks {', '.join(self.landmark_names)})"
        )


@dataclass(frozen=True, eq=False)
class _ForestDetection(Search):
    cascade: Cascade
    in_line = Affine()
    notes = ()

    @property
    def structures(self) -> Structures:
        return Structures(
            self.prediction.grid, self.prediction.known, self.prediction.probabilities, self.pose
        )

    @cached_property
    def prediction(self) -> Prediction:
        grid = self.cascade.box.grid(self.pose)
        grey, known = self.seen.on(grid)
        return self.cascade.predict(grid, self.pose, standardise(self.cascade.box, grey, known), known)
