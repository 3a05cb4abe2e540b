"""The kinds of image: what they are called, and how their values tell them apart."""

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.grid import thinning
from sonofuse.core.image import Image

MODALITIES = ("us", "ct", "mr")
ALIASES = {
    **dict.fromkeys(("us", "ultrasound", "echo", "echos", "echoes", "tte", "tee", "toe", "ivus"), "us"),
    **dict.fromkeys(("ct", "cta", "ccta"), "ct"),
    **dict.fromkeys(("mr", "mri", "cmr", "cine"), "mr"),
}
"""The words for each modality, in options, file names and headers."""


def modality_named(word: str) -> str:
    if (modality := ALIASES.get(str(word).strip().lower())) is None:
        raise InputError(None, "The modality {} is unknown", "Choose us, ct or mr.", repr(word))
    return modality


def evident_modality(scan: Image) -> str | None:
    """`ct` for Hounsfield units and `mr` for other magnitudes that are no echo's; otherwise None."""
    values = _some_values(scan)
    low, high = np.percentile(values, (0.5, 99.9))
    air_or_fat = _share(values, -1100, -700) + _share(values, -130, -50)
    if low < -80 and high > 150 and _share(values, -150, 150) > 0.05 and air_or_fat > 0.01:
        return "ct"
    # An echo has 8 bits, or else fills only a cone.
    no_echo = high > 256 or (values.dtype.itemsize > 1 and (values > 0).mean() > 0.7)
    return "mr" if low > -0.02 * high and no_echo and not lacks_intercept(scan) else None


def lacks_intercept(scan: Image) -> bool:
    """Whether the values look like a CT's with 1024 added: much soft tissue, and little between that and lung."""
    values = _some_values(scan)
    return _share(values, 880, 1150) > 0.2 and _share(values, 450, 750) < 0.08


def _some_values(scan: Image) -> np.ndarray:
    return scan.volume[thinning(scan.volume.shape, 48)]


def _share(values: np.ndarray, first: float, last: float) -> float:
    return float(((values > first) & (values < last)).mean())
