from itertools import product

import numpy as np
import pytest
from scipy import ndimage

from sonofuse.filters.denoise import noise_level, non_local_means
from sonofuse.filters.phase import gradient, local_phase


def plain_non_local_means(volume, noise, search):
    spread = np.array(volume.shape) > 1
    margins = (search + 1) * spread
    padded = np.pad(volume.astype(float), [(m, m) for m in margins], mode="edge")
    total, weights = np.zeros_like(padded), np.zeros_like(padded)
    for offset in product(*(range(-search * s, search * s + 1) for s in spread.astype(int))):
        other = np.roll(padded, offset, (0, 1, 2))
        distance = ndimage.uniform_filter((padded - other) ** 2, 3) / (2 * noise**2)
        weight = np.clip((4 - distance) / 3, 0, 1) ** 2
        total, weights = total + weight * other, weights + weight
    return (total / weights)[tuple(slice(m, m + n) for m, n in zip(margins, volume.shape, strict=True))]


@pytest.mark.parametrize("shape", [(9, 12, 17), (1, 30, 21), (25, 1, 14)])
@pytest.mark.parametrize("search", [1, 2])
def test_kernel_agrees_with_numpy(shape, search, rng):
    volume = rng.normal(size=shape) + 4 * (np.arange(shape[2]) > 6)
    np.testing.assert_allclose(
        non_local_means(volume, 0.8, search), plain_non_local_means(volume, 0.8, search), atol=1e-4
    )


def test_noise_goes_and_the_step_stays(rng):
    clean = np.zeros((30, 30, 30), np.float32) + 10 * (np.arange(30) >= 15)
    noisy = clean + rng.normal(size=clean.shape)
    noise = noise_level(noisy, np.ones(clean.shape, bool))
    assert noise == pytest.approx(1, abs=0.15)
    assert np.std(non_local_means(noisy, noise) - clean) < 0.35


def test_gradient_agrees_with_numpy(rng):
    volume = rng.normal(size=(6, 7, 8)).astype(np.float32)
    inner = (slice(None), *[slice(1, -1)] * 3)
    np.testing.assert_allclose(gradient(volume)[inner], np.array(np.gradient(volume)[::-1])[inner], atol=1e-6)


@pytest.mark.parametrize("amplitude", [1, 100])
def test_phase_tells_ridges_steps_and_valleys_apart_at_any_contrast(amplitude):
    wave = amplitude * np.cos(np.arange(64) * 2 * np.pi / 16) * np.ones((1, 4, 1))
    np.testing.assert_allclose(local_phase(wave, 1.5, 1e-3)[0, 2, [32, 36, 40]], [1, 0, -1], atol=0.02)
