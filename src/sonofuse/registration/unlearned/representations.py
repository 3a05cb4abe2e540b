"""What the methods compare in place of brightness. Each turns a view into channels."""

from itertools import combinations

import numpy as np

from sonofuse.filters.phase import gradient, local_phase, magnitude
from sonofuse.filters.smooth import gaussian
from sonofuse.registration.unlearned.scene import View

Channels = list[np.ndarray]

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


def brightness(view: View) -> Channels:
    return [view.volume]


def gradient_magnitude(view: View) -> Channels:
    return [magnitude(gradient(view.volume))]


def brightness_and_gradient(view: View) -> Channels:
    return brightness(view) + gradient_magnitude(view)


def phase(view: View) -> Channels:
    """Local phase, from ridge through step to valley."""
    return [local_phase(view.volume, 0.8, 0.5 * _typical(gradient_magnitude(view)[0], view))]


def orientation(view: View) -> Channels:
    """The direction of the gradient without its sign. The dot product of two is cos² - 1/3 of their angle."""
    x, y, z = slopes = gradient(view.volume)
    strength = np.einsum("i...,i...->...", slopes, slopes)
    slopes /= np.sqrt(strength + _typical(strength, view))
    xx, yy = x * x, y * y
    across = [2 * _ROOT2 * x * y, 2 * _ROOT2 * x * z, 2 * _ROOT2 * y * z]
    return [*across, _ROOT2 * (xx - yy), _ROOT6 * (xx + yy - 2 * z * z)]


def self_similarity(view: View) -> Channels:
    """Self-similarity context (Heinrich et al., 2013): how alike the patches on a voxel's six sides are."""
    padded, (nz, ny, nx) = np.pad(view.volume, 1, mode="edge"), view.volume.shape
    offsets = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)]) + 1
    sides = [padded[z : z + nz, y : y + ny, x : x + nx] for z, y, x in offsets]
    adjacent = [(a, b) for a, b in combinations(range(6), 2) if b != a + 3]
    distances = np.stack([gaussian(np.square(sides[a] - sides[b]), 0.8) for a, b in adjacent])
    noise = distances.mean(axis=0)
    distances /= -(noise + 0.5 * _typical(noise, view))
    np.exp(distances, out=distances)
    distances -= distances.mean(axis=0)
    return list(distances)


def _typical(values: np.ndarray, view: View) -> float:
    """The median over the measured voxels, kept above zero where most of them are flat."""
    measured = values[::2, ::2, ::2][view.known[::2, ::2, ::2]]
    return max(float(np.median(measured)), 0.05 * float(measured.mean()), 1e-9) if measured.size else 1.0
