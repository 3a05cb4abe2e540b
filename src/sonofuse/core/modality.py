"""The kinds of image: what they are called, and how their values tell them apart."""

import numpy as np

from sonofuse.core.errors import InputError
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
    values = scan.volume[tuple(slice(None, None, 1 + n // 48) for n in scan.volume.shape)]
    low, high = np.percentile(values, (0.5, 99.9))

    def share(first: float, last: float) -> float:
        return float(((values > first) & (values < last)).mean())

    if low < -80 and high > 150 and share(-150, 150) > 0.05 and share(-1100, -700) + share(-130, -50) > 0.01:
        return "ct"
    offset_ct = share(950, 1150) > 0.2 and share(450, 750) < 0.08  # stored without its intercept
    # An echo has 8 bits, or else fills only a cone.
    no_echo = high > 256 or (values.dtype.itemsize > 1 and (values > 0).mean() > 0.7)
    return "mr" if low > -0.02 * high and no_echo and not offset_ct else None
