"""`auto`: the anatomical method where both images show a heart, and otherwise one that needs no training."""

from dataclasses import dataclass, field, replace

from sonofuse.core.parallel import together
from sonofuse.core.transforms import Affine
from sonofuse.models.catalogue import load_model
from sonofuse.models.detection import RECOGNISED, SURE
from sonofuse.registration.methods.anatomical.method import AnatomicalMethod
from sonofuse.registration.methods.intensity.method import COMBINED, LC2
from sonofuse.registration.methods.method import Alignment, Method
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.registration.quality.checks import MEANINGS


@dataclass(frozen=True)
class AutomaticMethod:
    name: str = "auto"
    for_hearts: Method = field(default_factory=AnatomicalMethod)
    for_scans: Method = COMBINED
    for_echoes: Method = LC2
    faint: float = RECOGNISED - 1
    """The least confidence that a clear heart in the other image can vouch for."""

    def align(self, echo: Source, scan: Target, start: Affine | None, rigid: bool) -> Alignment:
        if echo.own_model or scan.own_model or self._both_show_a_heart(echo, scan):
            return self.for_hearts.align(echo, scan, start, rigid)
        found = (self.for_echoes if scan.is_echo else self.for_scans).align(echo, scan, start, rigid)
        confidences = {"echo": echo.detection.confidence, "scan": _likeliest(scan)}
        unsure, sure = sorted(confidences, key=confidences.__getitem__)
        if confidences[sure] > SURE:  # a heart in one image only is doubtful, but need not have failed
            found = replace(found, estimate=found.estimate.doubted(MEANINGS[f"{unsure}_confidence"].advice))
        note = f"The images do not both show a heart that the models know, so {found.method.name} was used."
        return replace(found, notes=(note,))

    def _both_show_a_heart(self, echo: Source, scan: Target) -> bool:
        confidence, _ = together(lambda: echo.detection.confidence, lambda: _likeliest(scan))
        if confidence < (self.faint if scan.modality else SURE):
            return False
        return scan.detection.confidence > max(self.faint, 2 * SURE - confidence)


def _likeliest(scan: Target) -> float:
    """The confidence of the model that the scan is probably for, without trying the others."""
    return scan.detection_by(load_model(scan.modality or "mr")).confidence
