"""The echo's amplitude, from RF lines or from log-compressed grey levels."""

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image

_OSCILLATION = -0.15  # a carrier makes a line's autocorrelation dip below this


def looks_like_rf(volume: np.ndarray) -> bool:
    """Whether it swings about zero, as no envelope does. Interpolation may undershoot a little."""
    sample = volume.ravel()[:: 1 + 2 * (volume.size // 200_000)].astype(float)
    return bool(-sample[sample < 0].sum() > 0.2 * sample[sample > 0].sum())


def detect_envelope(image: Image) -> tuple[np.ndarray, int]:
    """The magnitude of the analytic signal, and the array axis along which the RF lines run."""
    dips = [_deepest_dip(image.volume, axis) for axis in range(3)]
    axis = int(np.argmin(dips))
    if dips[axis] > _OSCILLATION:
        raise InputError(image.name, "is not RF: it oscillates along no axis", "Leave out --rf.")
    lines = np.moveaxis(image.volume, axis, -1)
    count = lines.shape[-1]
    one_sided = np.full(count // 2 + 1, 2, np.float32)
    one_sided[0], one_sided[-1] = 0, 1 + count % 2  # without the offset that digitisers add
    envelope = np.empty(image.volume.shape, np.float32)
    for plane, out in zip(lines, np.moveaxis(envelope, axis, -1), strict=True):
        out[:] = abs(np.fft.ifft(np.fft.rfft(plane.astype(np.float32)) * one_sided, count))
    return envelope, axis


def decompress(volume: np.ndarray, dynamic_range: float) -> tuple[np.ndarray, float]:
    """Amplitudes up to 1, where black to white spans `dynamic_range` dB. Also the level taken for white."""
    top = float(volume.max())
    white = 1.0 if top <= 1 else 255.0 if top <= 255 else top
    return np.exp(
        (volume.astype(np.float32) / white - 1) * np.float32(dynamic_range * np.log(10) / 20)
    ), white


def _deepest_dip(volume: np.ndarray, axis: int) -> float:
    """The lowest autocorrelation at short lags."""
    lines = np.moveaxis(volume, axis, -1)
    if lines.shape[-1] < 32:
        return 0.0
    lines = lines[:: 1 + len(lines) // 16, :: 1 + lines.shape[1] // 64].astype(float)
    power = (abs(np.fft.rfft(lines - lines.mean(-1, keepdims=True))) ** 2).sum((0, 1))
    correlation = np.fft.irfft(power)
    return float(correlation[: min(32, len(correlation) // 8)].min() / (correlation[0] or 1))
