import numpy as np
import pytest
import SimpleITK as sitk
from scipy.ndimage import map_coordinates

from sonofuse import Grid
from sonofuse.core.transforms import Affine, rotation
from sonofuse.filters.resample import resample, resample_channels, sample, shrink

SOURCE = Grid((19, 16, 11), (0.7, 1.1, 2.5), np.array([1.0, -2, 3]), rotation([0.3, -0.5, 0.9]))
TARGET = Grid((14, 21, 12), (1.3, 0.9, 1.7), np.array([-14.0, -6, 5]), rotation([-0.2, 0.1, 0.4]))


@pytest.fixture
def volume(rng):
    return rng.random(SOURCE.shape, np.float32)


@pytest.mark.parametrize("nearest", [False, True])
@pytest.mark.parametrize("outside", [-1.0, None])
def test_agrees_with_itk(nearest, outside, volume):
    image, move = sitk.GetImageFromArray(volume), Affine.from_linear(rotation([0.1, 0.2, 0]), (1, 2, 0))
    image.SetSpacing(SOURCE.spacing)
    image.SetOrigin(SOURCE.origin)
    image.SetDirection(SOURCE.direction.ravel())
    theirs = sitk.Resample(
        image,
        TARGET.size,
        sitk.AffineTransform(move.linear.ravel(), move.shift),
        sitk.sitkNearestNeighbor if nearest else sitk.sitkLinear,
        TARGET.origin,
        TARGET.spacing,
        TARGET.direction.ravel(),
        -1,
        useNearestNeighborExtrapolator=outside is None,
    )
    expected = sitk.GetArrayFromImage(theirs)
    ours = resample(volume, SOURCE, TARGET, move, nearest=nearest, outside=outside)
    inside = resample(volume, SOURCE, TARGET, move, outside=-1) >= 0
    compared = inside | (nearest or outside is not None)  # past the border, ITK stops interpolating
    np.testing.assert_allclose(ours[compared], expected[compared], atol=1e-5)
    assert 0.1 < inside.mean() < 0.9 and (outside is not None or ours.min() >= 0)


def test_sampling_agrees_with_scipy(volume, rng):
    indices = rng.uniform(0, np.subtract(SOURCE.size, 1), (200, 3))
    expected = map_coordinates(volume, indices.T[::-1], order=1)
    np.testing.assert_allclose(sample(volume, SOURCE, SOURCE.to_points(indices)), expected, atol=1e-5)
    assert sample(volume, SOURCE, SOURCE.to_points([[-1, 0, 0]]), outside=7) == 7


def test_shrinking_takes_block_means_at_block_centres(volume):
    small, grid = shrink(volume, SOURCE, 2.2)
    np.testing.assert_allclose(small, volume[:, :, :18].reshape(11, 8, 2, 6, 3).mean(axis=(2, 4)), atol=1e-6)
    np.testing.assert_allclose(grid.origin, SOURCE.to_points([1, 0.5, 0]))


def test_channels_are_resampled_as_each_alone_is(rng):
    source, channels = Grid((9, 8, 7), (1, 2, 3)), rng.uniform(size=(3, 7, 8, 9))
    target = Grid((12, 12, 12), (1.3,) * 3, (1, -2, 3), rotation((0.2, 0.1, 0.3)))
    wanted = rng.uniform(size=target.shape) < 0.7
    alone = [resample(channel, source, target) * wanted for channel in channels]
    np.testing.assert_allclose(resample_channels(channels, source, target, wanted), alone, atol=1e-5)
