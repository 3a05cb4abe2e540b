"""The echo's amplitude, from RF lines or from log-compressed grey levels."""

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image

_OSCILLATION = -0.15  # a carrier makes a line's autocorrelation dip below this
_BALANCED = 0.1  # the share of an RF line's power that its mean may hold


def looks_like_rf(volume: np.ndarray) -> bool:
    """Whether its lines swing about zero, as no envelope does on any scale."""
    lines = volume[:: 1 + len(volume) // 32].astype(np.float32) if volume.dtype.kind in "if" else None
    if lines is None or -lines.min() < 0.2 * lines.max():
        return False
    swings = [np.mean(lines.mean(axis) ** 2) for axis in range(3) if lines.shape[axis] > 1]
    return bool(min(swings) < _BALANCED * np.mean(lines**2))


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


def white_level(volume: np.ndarray, black: float) -> float:
    """1, 255 or else the highest value above `black`, whichever first holds the image."""
    top = float(volume.max()) - black
    return black + (1.0 if top <= 1 else max(top, 255.0))


def decompress(values: np.ndarray, black: float, white: float, dynamic_range: float) -> np.ndarray:
    """Amplitudes up to 1, where black to white spans `dynamic_range` dB."""
    return np.exp(
        (values.astype(np.float32) - white) * np.float32(dynamic_range * np.log(10) / 20 / (white - black))
    )


def _deepest_dip(volume: np.ndarray, axis: int) -> float:
    """The lowest autocorrelation at short lags."""
    lines = np.moveaxis(volume, axis, -1)
    if lines.shape[-1] < 32:
        return 0.0
    lines = lines[:: 1 + len(lines) // 16, :: 1 + lines.shape[1] // 64].astype(float)
    power = (abs(np.fft.rfft(lines - lines.mean(-1, keepdims=True))) ** 2).sum((0, 1))
    correlation = np.fft.irfft(power)
    return float(correlation[: min(32, len(correlation) // 8)].min() / (correlation[0] or 1))
