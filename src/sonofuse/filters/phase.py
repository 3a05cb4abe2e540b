"""Gradients and local phase."""

import numpy as np

from sonofuse.filters.smooth import gaussian


def gradient(volume: np.ndarray) -> np.ndarray:
    """Central differences per voxel, stacked as (x, y, z). They are zero on the faces that they would cross."""
    out = np.zeros((3, *volume.shape), np.float32)
    np.subtract(volume[:, :, 2:], volume[:, :, :-2], out=out[0, :, :, 1:-1])
    np.subtract(volume[:, 2:], volume[:, :-2], out=out[1, :, 1:-1])
    np.subtract(volume[2:], volume[:-2], out=out[2, 1:-1])
    out *= 0.5
    return out


def magnitude(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("i...,i...->...", vectors, vectors))


def local_phase(volume: np.ndarray, sigma: float, floor: float) -> np.ndarray:
    """The cosine of the monogenic phase at a scale of `sigma` voxels: 1 on ridges, 0 on steps, -1 in valleys.

    A difference of Gaussians is the even filter, and a Gaussian's gradient stands in for its Riesz
    transform. Structure of less amplitude than `floor` fades to 0.
    """
    fine = gaussian(volume, sigma)
    coarse = gaussian(fine, sigma * 3**0.5)
    even, odd = fine - coarse, magnitude(gradient(fine + coarse)) * np.float32(sigma / 2)
    return even / np.sqrt(even * even + odd * odd + np.float32(floor**2))
