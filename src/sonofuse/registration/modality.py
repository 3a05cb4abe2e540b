"""What kind of scan an image is, where its file does not say."""

import numpy as np

from sonofuse.core.image import Image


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
