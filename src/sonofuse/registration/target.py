"""A scan made ready for registration, and the choice of method for each echo."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.transforms import Affine
from sonofuse.edges.model import Model
from sonofuse.edges.model_file import BUNDLED, bundled_model
from sonofuse.edges.sighting import RECOGNISED, SURE, Sighting
from sonofuse.registration import unlearned
from sonofuse.registration.evidence import recognition
from sonofuse.registration.modality import evident_modality
from sonofuse.registration.outcome import Outcome
from sonofuse.registration.pem import align_edges
from sonofuse.registration.regions import align_regions
from sonofuse.registration.tracking import Anchor
from sonofuse.registration.verdict import Alignment

LEARNED = ("regions", "pem")
METHODS = ("auto", *LEARNED, *unlearned.METHODS)
_FAINT = RECOGNISED - 1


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
        return self._echo_model, self.scan_model or bundled_model(
            self.modality or self._recognised_modality()
        )

    @property
    def sighting(self) -> Sighting:
        return self._sight(self.models[1])

    def align(self, echo: Image, start: Affine | None, rigid: bool) -> Outcome:
        """Register an echo from `start`; without one, from any pose if the method can."""
        if self.method in unlearned.METHODS:
            return Outcome(self._align_unlearned(self.method, echo, start, rigid))
        seen = Sighting.of(echo, self._echo_model)
        if self.method == "pem":
            return align_edges(seen, self.sighting, echo.grid, start, rigid=rigid)
        if self.method == "regions" or self.echo_model or self.scan_model or self._both_show_a_heart(seen):
            return align_regions(
                seen, self.sighting, echo.grid, start, rigid=rigid, scan_is_echo=self.modality == "us"
            )

        method = unlearned.best_method(self.modality)
        alignment = self._align_unlearned(method, echo, start, rigid)
        confidences = {
            "echo": seen.confidence,
            "scan": self._sight(bundled_model(self.modality or "mr")).confidence,
        }
        unsure, sure = sorted(confidences, key=confidences.__getitem__)
        if confidences[sure] > SURE:  # a heart in one image only is doubtful, but need not have failed
            lacking = recognition(unsure, confidences[unsure], failed=-100)
            alignment = replace(alignment, checks=(*alignment.checks, lacking))
        note = f"The images do not both show a heart that the models know, so {method} was used."
        return Outcome(alignment, notes=(note,))

    def follow(self, echo: Image, last: Outcome, rigid: bool) -> Outcome:
        """Register the next frame of a sequence, starting from the last."""
        method, pose = last.alignment.method, last.alignment.rigid
        if last.echo is None or last.scan is None:
            return Outcome(self._align_unlearned(method, echo, pose, rigid))
        seen = Sighting.of(echo, self._echo_model, near=last.echo.pose)
        if method == "pem":
            return align_edges(seen, last.scan, echo.grid, pose, rigid=rigid)
        return (last.anchor or Anchor.of(last.echo, last.fitted or pose)).follow(
            seen, last.scan, echo.grid, rigid=rigid
        )

    @property
    def _echo_model(self) -> Model:
        return self.echo_model or bundled_model("us")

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
