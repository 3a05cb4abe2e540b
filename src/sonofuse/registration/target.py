"""A scan made ready for registration, and the choice of method for each echo."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.edges.model import Model
from sonofuse.edges.model_file import BUNDLED, bundled_model
from sonofuse.edges.sighting import RECOGNISED, Sighting
from sonofuse.registration import unlearned
from sonofuse.registration.chambers import Chambers
from sonofuse.registration.evidence import SURE, recognition
from sonofuse.registration.modality import evident_modality
from sonofuse.registration.pem import align_edges
from sonofuse.registration.regions import align_regions, follow_regions
from sonofuse.registration.verdict import Alignment

LEARNED = ("regions", "pem")
METHODS = ("auto", *LEARNED, *unlearned.METHODS)
_FAINT = RECOGNISED - 1


@dataclass(frozen=True, eq=False)
class Outcome:
    alignment: Alignment
    echo: Sighting | None
    """What the model saw in the echo, if the method used it."""
    notes: tuple[str, ...] = ()


@dataclass(eq=False)
class Target:
    """What is learned of the scan is kept for the next echo."""

    scan: Image
    method: str = "auto"
    modality: str | None = None
    echo_model: Model | None = None
    scan_model: Model | None = None
    _sightings: dict[Model, Sighting] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"The method {self.method!r} is unknown. Choose from {', '.join(METHODS)}.")
        if self.modality not in (None, *BUNDLED):
            raise InputError(f"The modality {self.modality!r} is unknown. Choose ct, mr or us.")
        self.modality = self.modality or self.scan.modality or evident_modality(self.scan)

    @property
    def models(self) -> tuple[Model, Model]:
        """For the echo and for the scan."""
        return self.echo_model or bundled_model("us"), self.scan_model or bundled_model(
            self.modality or self._recognised_modality()
        )

    @property
    def sighting(self) -> Sighting:
        return self._sight(self.models[1])

    def align(self, echo: Image, start: Affine | None, rigid: bool) -> Outcome:
        """Register an echo from `start`; without one, from any pose if the method can."""
        if self.method in unlearned.METHODS:
            return Outcome(self._align_unlearned(self.method, echo, start, rigid), None)
        seen = Sighting.of(echo, self.models[0])
        if self.method == "pem":
            return Outcome(align_edges(seen, self.sighting, echo.grid, start, rigid=rigid), seen)
        if self.method == "regions" or self.echo_model or self.scan_model or self._both_show_a_heart(seen):
            sighting, is_echo = self.sighting, self.modality == "us"
            return Outcome(
                align_regions(seen, sighting, echo.grid, start, rigid=rigid, scan_is_echo=is_echo), seen
            )

        method = unlearned.best_method(self.modality)
        alignment = self._align_unlearned(method, echo, start, rigid)
        scan = self.sighting.confidence if self.modality else self._sight(bundled_model("mr")).confidence
        if max(seen.confidence, scan) > SURE:  # a heart in one image only
            lacking = recognition(
                *min(("echo", seen.confidence), ("scan", scan), key=lambda side: side[1]), failed=-100
            )
            alignment = replace(alignment, checks=(*alignment.checks, lacking))
        return Outcome(
            alignment,
            None,
            (f"The images do not both show a heart that the models know, so {method} was used.",),
        )

    def follow(self, echo: Image, last: Outcome, rigid: bool) -> Outcome:
        """Register the next frame of a sequence, starting from the last."""
        method, pose = last.alignment.method, last.alignment.rigid
        if last.echo is None:
            return Outcome(self._align_unlearned(method, echo, pose, rigid), None)
        seen = Sighting.of(echo, self.models[0], near=last.echo.pose)
        if method == "pem":
            return Outcome(align_edges(seen, self.sighting, echo.grid, pose, rigid=rigid), seen)
        return Outcome(
            follow_regions(seen, self.sighting, self._chambers, echo.grid, pose, rigid=rigid), seen
        )

    @cached_property
    def _chambers(self) -> Chambers:
        return Chambers.of(self.sighting.prediction, self.modality == "us")

    def _both_show_a_heart(self, echo: Sighting) -> bool:
        """A clear heart in one image vouches for a faint one in the other."""
        if echo.confidence < (_FAINT if self.modality else SURE):
            return False
        return self.sighting.confidence > max(_FAINT, 2 * SURE - echo.confidence)

    def _sight(self, model: Model) -> Sighting:
        if model not in self._sightings:
            self._sightings[model] = Sighting.of(self.scan, model)
        return self._sightings[model]

    def _align_unlearned(self, method: str, echo: Image, start: Affine | None, rigid: bool) -> Alignment:
        return unlearned.align(
            method, echo, self.scan, start or Affine(), rigid=rigid, scan_is_echo=self.modality == "us"
        )

    def _recognised_modality(self) -> str:
        """Where a model is needed and the scan's values leave its kind open, the model that is sure of it."""
        best = max(BUNDLED, key=lambda name: self._sight(bundled_model(name)).confidence)
        if self._sight(bundled_model(best)).confidence < SURE + 1.5:
            raise InputError(
                f"{self.scan.name} does not say what kind of scan it is, and its values leave it open. "
                "Give --modality ct, mr or us."
            )
        self.modality = best
        return best
