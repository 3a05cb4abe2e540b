"""The bundled model of 2D echo: a network finds the ventricle, and structured forests map it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sonofuse.anatomy.pose import Pose, organ_pose
from sonofuse.core.errors import InputError
from sonofuse.core.grid import Grid
from sonofuse.core.image import Image
from sonofuse.core.provenance import Provenance
from sonofuse.filters.apex import find_apex
from sonofuse.filters.resample import resample
from sonofuse.io.reading import FilePath
from sonofuse.models.detection import Detection, Prediction
from sonofuse.models.forest.arrays import checked_array, pack_cascade, unpack_cascade
from sonofuse.models.forest.cascade import Cascade
from sonofuse.models.network.frame import network_inputs, probe_frame, sector_unit
from sonofuse.models.network.unet import UNet, layer_shapes
from sonofuse.models.preprocessing import Preprocessed
from sonofuse.models.serialization import Contents, write_contents

FORMAT = 2
_TRUST = 0.65  # the network's share of a region's probability: where a wall is lost, it sees more around it
_TRAINING_ODDS = 2.5  # as a logarithm: the network saw twelve apical views for each other image
_CORE = 150  # pixels of the frame: the middle of even a small ventricle


@dataclass(frozen=True, eq=False, repr=False)
class NetworkModel:
    network: UNet
    """Its classes are the background, the labels, and any pixel of an image that is no apical view."""
    cascade: Cascade
    """Its lengths are in sector units."""
    provenance: Provenance = field(default_factory=Provenance)
    in_pixels = False

    @classmethod
    def from_contents(cls, contents: Contents, provenance: Provenance) -> NetworkModel:
        cascade = unpack_cascade(contents)
        layers = (
            checked_array(contents, f"network.{index}", np.float16, side * side * ins + 1, outs).astype(
                np.float32
            )
            for index, (side, ins, outs) in enumerate(layer_shapes(len(cascade.labels) + 2))
        )
        return cls(UNet(tuple(layers)), cascade, provenance)

    def to_contents(self) -> Contents:
        description, arrays = pack_cascade(self.cascade)
        layers = {
            f"network.{index}": layer.astype(np.float16) for index, layer in enumerate(self.network.layers)
        }
        return Contents(FORMAT, description, arrays | layers)

    @property
    def labels(self) -> tuple[int, ...]:
        return self.cascade.labels

    @property
    def landmark_names(self) -> tuple[str, ...]:
        return self.cascade.landmark_names

    @cached_property
    def fingerprint(self) -> str:
        return self.to_contents().digest()

    def save(self, path: FilePath) -> None:
        write_contents(self.to_contents(), path, self)

    def detect(self, image: Image, near: Pose | None = None) -> Detection:
        """The network sees the whole sector at once, so `near` would save nothing."""
        if image.grid.ndim != 2:
            raise InputError(image.name, "is 3D, but the model is for 2D images", "Choose the model us.")
        unit, box = sector_unit(image), self.cascade.box
        seen = Preprocessed.from_image(image, unit * box.resolution)
        frame = probe_frame(seen, find_apex(seen.known, seen.grid)[0], unit)
        probabilities, confidence = self._probabilities(seen, frame)
        cavity, labels = probabilities[self.cascade.roles.cavity], probabilities.argmax(axis=0)
        core = np.argpartition(-cavity, _CORE, axis=None)[:_CORE]
        labels.flat[core] = self.cascade.roles.cavity  # so that even a doubtful image has a pose
        cascade = replace(
            self.cascade, box=replace(box, resolution=unit * box.resolution, size=unit * box.size)
        )
        # An unsure rim is nobody's likeliest label, so the size comes from the probabilities.
        area = (
            max(float(cavity.sum() + probabilities[cascade.roles.wall].sum()), _CORE) * frame.step[:2].prod()
        )
        pose = replace(organ_pose(labels, frame, cascade.roles), size=float(area**0.5))
        confidence = min(confidence - _TRAINING_ODDS, seen.confidence_ceiling())
        return _NetworkDetection(cascade, seen, pose, confidence, frame, probabilities[1:])

    def _probabilities(self, seen: Preprocessed, frame: Grid) -> tuple[np.ndarray, float]:
        """Of the background and each label if this is an apical view, and the log-odds that it is."""
        inputs = network_inputs(*seen.on(frame))
        scores = (self.network.scores(inputs) + self.network.scores(inputs[:, ::-1])[:, ::-1]) / 2
        apical = np.logaddexp.reduce(scores[..., :-1], axis=2, keepdims=True)
        shares, coarse = np.exp(scores[..., :-1] - apical), frame.with_step(2 * frame.step)
        maps = [resample(share[None], coarse, frame, outside=None) for share in np.moveaxis(shares, 2, 0)]
        cavity = shares[..., self.cascade.roles.cavity] + 1e-9
        return np.array(maps), float(np.average(apical[..., 0] - scores[..., -1], weights=cavity))

    def __repr__(self) -> str:
        labels, landmarks = ", ".join(map(str, self.labels)), ", ".join(self.landmark_names)
        return f"Model(2D at any scale, labels {labels}, landmarks {landmarks})"


@dataclass(frozen=True, eq=False)
class _NetworkDetection:
    cascade: Cascade
    preprocessed: Preprocessed
    pose: Pose
    confidence: float
    frame: Grid
    regions: np.ndarray
    """The network's probability of each label, on the frame."""

    @cached_property
    def prediction(self) -> Prediction:
        """The edges and landmarks are the forests' alone."""
        mapped = self.cascade.predict(self.preprocessed, self.pose)
        coarse = (
            np.array([resample(region, self.frame, mapped.grid) for region in self.regions]) * mapped.known
        )
        return replace(mapped, probabilities=_TRUST * coarse + (1 - _TRUST) * mapped.probabilities)

    def near(self, pose: Pose) -> Detection:
        return self

    def contenders(self) -> list[Detection]:
        return []
