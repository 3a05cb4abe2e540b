"""The bundled models: a network labels the heart, and a structured forest traces its edges."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from sonofuse.anatomy.pose import Pose
from sonofuse.anatomy.structures import LV, MYOCARDIUM
from sonofuse.core.image import Image
from sonofuse.core.modality import lacks_intercept
from sonofuse.core.parallel import thread_map
from sonofuse.core.provenance import Provenance
from sonofuse.core.transforms import Affine, PointMap
from sonofuse.filters.apex import find_apex
from sonofuse.filters.slices import Study
from sonofuse.io.reading import FilePath
from sonofuse.models.detection import RECOGNISED, Detection, Prediction, Structures
from sonofuse.models.forest.arrays import (
    checked_array,
    pack_cascade,
    pack_locator,
    unpack_cascade,
    unpack_locator,
)
from sonofuse.models.forest.cascade import Cascade
from sonofuse.models.forest.channels import standardise
from sonofuse.models.locator.locator import SETTLED, Locator
from sonofuse.models.locator.search import Search
from sonofuse.models.network.frame import probe_frame, sector_unit, upright_frame
from sonofuse.models.network.reading import Reading
from sonofuse.models.network.unet import UNet, layer_shapes
from sonofuse.models.preprocessing import Preprocessed, require_fit
from sonofuse.models.serialization import Contents, write_contents

FORMAT = 2
# An echo's confidence is its network's log-odds of a heart, less these.
_TRAINING_ODDS = 1.5  # it saw many hearts for each other image
_SIX_LOOKS = 2.0  # the best of several looks is likelier to be a false one
_VAGUENESS, _USUAL_SPREAD = 50.0, 0.135  # for each organ size by which its places are vaguer than usual
_CLARITY = 30.0  # in log-odds: a true heart's is over 0.82, and a false one's about 0.72


@dataclass(frozen=True, eq=False, repr=False)
class NetworkModel:
    modality: str
    network: UNet
    cascade: Cascade
    """It starts from the network's labels. In 2D its lengths are in sector units."""
    locator: Locator | None = None
    """Turns a scan upright. An echo needs none, since its cone shows where the probe is."""
    provenance: Provenance = field(default_factory=Provenance)
    in_pixels = False

    @classmethod
    def from_contents(cls, contents: Contents, provenance: Provenance) -> NetworkModel:
        cascade, modality = unpack_cascade(contents), str(contents.description["modality"])
        layers = (
            checked_array(contents, f"network.{index}", np.float16, rows + 1, columns).astype(np.float32)
            for index, (rows, columns) in enumerate(layer_shapes(cascade.box.ndim, len(cascade.labels) + 1))
        )
        locator = None if modality == "us" else unpack_locator(contents, cascade.box)
        return cls(modality, UNet(tuple(layers)), cascade, locator, provenance)

    def to_contents(self) -> Contents:
        description, arrays = pack_cascade(self.cascade)
        search, networks = pack_locator(self.locator) if self.locator else ({}, {})
        layers = {
            f"network.{index}": layer.astype(np.float16) for index, layer in enumerate(self.network.layers)
        }
        return Contents(
            FORMAT, {"modality": self.modality} | description | search, arrays | networks | layers
        )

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
        box = self.cascade.box
        require_fit(image, box.ndim, box.size if box.ndim == 3 else None)
        if self.locator is None:
            return self._detect_in_echo(image)
        if self.modality == "ct" and lacks_intercept(image):
            image = replace(image, volume=image.volume - np.float32(1024))
        found = self._detect_in_scan(image, self.locator, near)
        if self.modality != "mr" or found.confidence < RECOGNISED or not (study := Study.from_image(image)):
            return found
        grid, _, probabilities, _ = found.structures
        ventricle = Image(probabilities[LV - 1] + probabilities[MYOCARDIUM - 1], grid)
        study = study.realigned(ventricle, found.pose.centre)
        if not study.notes:
            return found
        whole = study.joined(found.pose.centre)
        if found.confidence > SETTLED and not study.crossing:  # a second search would find the same heart
            joined = replace(found, seen=Preprocessed.from_image(whole, box.resolution))
        else:
            joined = self._detect_in_scan(whole, self.locator, near)
        return replace(
            joined, in_line=study.in_line, notes=study.notes, as_stored=None if study.crossing else found
        )

    def _detect_in_scan(self, image: Image, locator: Locator, near: Pose | None) -> _ScanDetection:
        seen = Preprocessed.from_image(image, self.cascade.box.resolution)
        found = _ScanDetection.from_image(locator, seen, self.cascade.box.size, near, model=self)
        # A stomach or a kidney can pass for a heart at the locator's glance. The network's labels are then vague.
        elsewhere = [
            other
            for other in found.contenders()
            if other.confidence > RECOGNISED
            and np.linalg.norm(other.pose.centre - found.pose.centre) > found.pose.size
        ]
        if not elsewhere:
            return found
        return max([found, *elsewhere], key=lambda one: one.confidence + _CLARITY * one.reading.clarity)

    def _detect_in_echo(self, image: Image) -> Detection:
        """Where no cone shows the probe's place, the volume is looked at from each of its sides."""
        model, unit, box = self, 1.0, self.cascade.box
        if box.ndim == 2:
            unit = sector_unit(image)
            box = replace(box, resolution=unit * box.resolution, size=unit * box.size)
            model = replace(self, cascade=replace(self.cascade, box=box))
        seen = Preprocessed.from_image(image, box.resolution)

        def from_probe_at(apex: np.ndarray) -> _EchoDetection:
            return _EchoDetection(
                model, seen, Reading.from_frame(self.network, seen, probe_frame(seen, apex, unit))
            )

        apex, is_known = find_apex(seen.known, seen.grid)
        if is_known and (box.ndim == 2 or seen.known.mean() < 0.85):  # a box passes for parallel beams
            return replace(from_probe_at(apex), probe=apex)
        sides = seen.grid.centre + 1e6 * np.vstack([seen.grid.direction.T, -seen.grid.direction.T])
        looks = thread_map(lambda side: replace(from_probe_at(side), doubt=_SIX_LOOKS), sides)
        best, *others = sorted(looks, key=lambda found: found.reading.spread)
        return replace(best, others=tuple(others[:2]))

    def predict(self, seen: Preprocessed, reading: Reading) -> Prediction:
        cascade, pose = self.cascade, reading.structures.pose
        grid = cascade.box.grid(pose)
        grey, known = seen.on(grid)
        grey, regions = standardise(cascade.box, grey, known), reading.on(grid, known)
        forests = cache(lambda: cascade.predict(grid, pose, grey, known, regions))
        return Prediction(
            grid,
            pose,
            known,
            grey,
            regions,
            cascade.roles,
            lambda: forests().edges,
            lambda: forests().landmarks,
            True,
        )

    def __repr__(self) -> str:
        kind = "2D at any scale" if self.cascade.box.ndim == 2 else "3D"
        labels, landmarks = ", ".join(map(str, self.labels)), ", ".join(self.landmark_names)
        return f"Model({self.modality}, {kind}, labels {labels}, landmarks {landmarks})"


@dataclass(frozen=True, eq=False)
class _EchoDetection:
    model: NetworkModel
    seen: Preprocessed
    reading: Reading
    doubt: float = 0.0
    others: tuple[Detection, ...] = ()
    probe: np.ndarray | None = None
    in_line = Affine()
    notes = ()

    @property
    def pose(self) -> Pose:
        return self.structures.pose

    @cached_property
    def confidence(self) -> float:
        doubt = self.doubt + _TRAINING_ODDS + _VAGUENESS * max(self.reading.spread - _USUAL_SPREAD, 0)
        return min(self.reading.presence - doubt, self.seen.confidence_ceiling())

    @property
    def structures(self) -> Structures:
        return self.reading.structures

    @cached_property
    def prediction(self) -> Prediction:
        return replace(self.model.predict(self.seen, self.reading), probe=self.probe)

    def near(self, pose: Pose) -> Detection:
        """The network has seen the whole cone at once."""
        return self

    def contenders(self) -> list[Detection]:
        return list(self.others)


@dataclass(frozen=True, eq=False)
class _ScanDetection(Search):
    model: NetworkModel
    in_line: PointMap = field(default_factory=Affine)
    notes: tuple[str, ...] = ()
    as_stored: _ScanDetection | None = None
    """Before its slices were moved. They may have been right, which a fit can tell."""

    @cached_property
    def reading(self) -> Reading:
        return Reading.from_frame(self.model.network, self.seen, upright_frame(self.pose))

    @property
    def structures(self) -> Structures:
        return self.reading.structures

    @cached_property
    def prediction(self) -> Prediction:
        return self.model.predict(self.seen, self.reading)

    def contenders(self) -> Sequence[_ScanDetection]:
        others = super().contenders()
        return [self.as_stored, *others] if self.as_stored else others
