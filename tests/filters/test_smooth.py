import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from sonofuse.filters.smooth import gaussian, masked_gaussian


@pytest.mark.parametrize("shape", [(9, 14, 11), (1, 20, 7), (2, 3, 1)])
@pytest.mark.parametrize("sigma", [0, 1.2, (0.4, 3, 6)])
def test_agrees_with_scipy(shape, sigma, rng):
    volume = rng.integers(0, 255, shape, np.uint8)
    expected = gaussian_filter(volume.astype(float), sigma, mode="nearest", truncate=3)
    np.testing.assert_allclose(gaussian(volume, sigma), expected, atol=1e-3)


def test_a_masked_mean_ignores_what_is_outside(rng):
    mask = rng.random((8, 9, 10)) < 0.5
    np.testing.assert_allclose(masked_gaussian(np.where(mask, 3.0, 100.0), mask, 1.5), 3, rtol=1e-5)
