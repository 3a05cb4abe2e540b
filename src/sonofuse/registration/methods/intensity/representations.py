"""What the methods compare in place of brightness. Each turns a view into channels."""

from itertools import combinations

import numpy as np

from sonofuse.filters.phase import gradient, local_phase, magnitude
from sonofuse.filters.smooth import gaussian
from sonofuse.registration.methods.intensity.pyramids import View

type Channels = list[np.ndarray]

_ROOT2, _ROOT6 = 2**-0.5, 6**-0.5
TENSORS = np.array(
    [
        [[0, _ROOT2, 0], [_ROOT2, 0, 0], [0, 0, 0]],
        [[0, 0, _ROOT2], [0, 0, 0], [_ROOT2, 0, 0]],
        [[0, 0, 0], [0, 0, _ROOT2], [0, _ROOT2, 0]],
        np.diag([_ROOT2, -_ROOT2, 0]),
        np.diag([_ROOT6, _ROOT6, -2 * _ROOT6]),
    ]
)
"""The orthonormal basis of symmetric matrices without trace, in which `orientation` is written."""


_DETAIL, _PATCH, _REGION = 0.9, 0.8, 3.0  # standard deviations, in voxels


def brightness(view: View) -> Channels:
    """Local contrast, from 0 to 1."""
    detail = _above(view.volume, _REGION)
    return [0.5 + 0.5 * np.tanh(detail / np.float32(6 * _typical(np.abs(detail), view)))]


def gradient_magnitude(view: View) -> Channels:
    return _local([gaussian(magnitude(gradient(_above(view.volume, 2.0))), _PATCH)], view)


def brightness_and_gradient(view: View) -> Channels:
    return _local([view.volume], view) + gradient_magnitude(view)


def phase(view: View) -> Channels:
    """Local phase, from ridge through step to valley."""
    return _local(
        [local_phase(view.volume, 0.7, 2 * _typical(np.abs(_above(view.volume, _DETAIL)), view))], view
    )


def orientation(view: View, floor: float = 1.0) -> Channels:
    """The structure tensor without its trace: which way fine edges and ridges run, whatever their sign.

    Structure counts fully from `floor` times the median energy, and in proportion below it.
    """
    x, y, z = gradient(_above(view.volume, _DETAIL))
    xy, xz, yz, xx, yy, zz = (gaussian(c, _PATCH) for c in (x * y, x * z, y * z, x * x, y * y, z * z))
    energy = xx + yy + zz
    gain = _ROOT2 / (energy + floor * _typical(energy, view))
    parts = 2 * xy, 2 * xz, 2 * yz, xx - yy, (energy - 3 * zz) * (_ROOT6 / _ROOT2)
    return _local([part * gain for part in parts], view)


def self_similarity(view: View, floor: float = 1.0) -> Channels:
    """Self-similarity context (Heinrich et al., 2013): how alike the patches on a voxel's six sides are."""
    padded, (nz, ny, nx) = np.pad(_above(view.volume, _DETAIL), 1, mode="edge"), view.volume.shape
    offsets = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)]) + 1
    sides = [padded[z : z + nz, y : y + ny, x : x + nx] for z, y, x in offsets]
    adjacent = [(a, b) for a, b in combinations(range(6), 2) if b != a + 3]
    distances = np.stack([gaussian(np.square(sides[a] - sides[b]), _PATCH) for a, b in adjacent])
    noise = distances.mean(axis=0)
    distances /= -(noise + floor * _typical(noise, view))
    np.exp(distances, out=distances)
    distances -= distances.mean(axis=0)
    return _local(list(distances), view)


def _above(volume: np.ndarray, sigma: float) -> np.ndarray:
    """Without slow changes, which in an echo come from gain, depth and shadow."""
    return volume - gaussian(volume, sigma)


def _local(channels: Channels, view: View) -> Channels:
    """Of unit energy, and less their local means: what a whole region shares locates nothing in it."""
    channels = [_above(channel, _REGION) for channel in channels]
    energy = sum(float(np.square(_measured(channel, view)).mean()) for channel in channels)
    for channel in channels:
        channel *= np.float32(1 / np.sqrt(energy + 1e-12))
    return channels


def _typical(values: np.ndarray, view: View) -> float:
    """The median, kept above zero where most of an image is flat."""
    measured = _measured(values, view)
    return max(float(np.median(measured)), 0.05 * float(measured.mean()), 1e-9)


def _measured(values: np.ndarray, view: View) -> np.ndarray:
    """A sample of the values in the field of view."""
    sample = values[::3, ::3, ::3][view.known[::3, ::3, ::3]]
    return sample if sample.size else np.ones(1, np.float32)
