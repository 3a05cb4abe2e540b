"""What an image does not say about itself, and the models can: its modality, and its phase of end-diastole."""

from collections.abc import Callable
from functools import cache

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.modality import MODALITIES, evident_modality
from sonofuse.models.catalogue import load_model
from sonofuse.models.detection import RECOGNISED, SURE, Detection
from sonofuse.models.model import Model

_SETTLES = {"us": SURE, "ct": SURE + 1.5, "mr": SURE + 1.5}  # a locator has more places in which to err
_CLIPPED = 0.1  # with this share of zeros, what passes for an MR may be a CT that was clipped at water
_FULLER = 1.05  # than phase 0, which a gated scan takes at end-diastole: less is the model's error


def recognise_modality(image: Image, detect: Callable[[Model], Detection]) -> str:
    """That which the values show, or else that of the bundled model which is sure of the image."""
    evident = "us" if image.grid.ndim == 2 else evident_modality(image)
    if evident == "mr" and (image.volume[::3, ::3, ::3] == 0).mean() > _CLIPPED:
        as_ct = detect(load_model("ct")).confidence
        return "ct" if as_ct > _SETTLES["ct"] and as_ct > detect(load_model("mr")).confidence else "mr"
    if evident:
        return evident
    confidences = {name: detect(load_model(name)).confidence - _SETTLES[name] for name in MODALITIES}
    if max(confidences.values()) < 0:
        cause = "does not say what kind of scan it is, and its values leave it open"
        raise InputError(image.name, cause, "Give --modality ct, mr or us.")
    return max(confidences, key=confidences.__getitem__)


def end_diastole(sequence: Image, model: Model, first: Detection) -> int:
    """The phase with the largest cavity. `first` is the model's detection in phase 0."""
    if first.confidence < RECOGNISED:
        cause = f"holds {sequence.frames:d} phases, and no heart that would show which is end-diastole"
        raise InputError(sequence.name, cause, "Choose one with --phase.")

    @cache
    def fullness(index: int) -> float:
        found = (model.detect(sequence.frame(index), first.pose) if index else first).prediction
        return float(found.probability(found.roles.cavity).sum() * found.grid.step.prod()) * (
            1 if index else _FULLER
        )

    stride = -(-sequence.frames // 4)
    best = max(range(0, sequence.frames, stride), key=fullness)
    while stride > 1:
        stride = -(-stride // 2)
        best = max(((best + step) % sequence.frames for step in (0, -stride, stride)), key=fullness)
    return best
