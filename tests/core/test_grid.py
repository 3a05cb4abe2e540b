import numpy as np
import pytest
import SimpleITK as sitk

from sonofuse import Grid, Image, InputError
from sonofuse.core.transforms import rotation

GRID = Grid((9, 8, 7), (0.7, 1.1, 2.5), np.array([10.0, -20, 30]), rotation([0.3, -0.5, 0.9]))


def test_points_and_crops_agree_with_itk(rng):
    image = sitk.Image(GRID.size, sitk.sitkUInt8)
    image.SetSpacing(GRID.spacing)
    image.SetOrigin(GRID.origin)
    image.SetDirection(GRID.direction.ravel())
    indices = rng.uniform(-5, 15, (20, 3))
    points = [image.TransformContinuousIndexToPhysicalPoint(index) for index in indices.tolist()]
    np.testing.assert_allclose(GRID.to_points(indices), points)
    np.testing.assert_allclose(GRID.to_indices(points), indices)
    np.testing.assert_allclose(GRID.points()[9 * 8 + 2], image.TransformIndexToPhysicalPoint((2, 0, 1)))
    ours, theirs = GRID.cropped(np.s_[1:5, 2:, :-3]), image[:-3, 2:, 1:5]
    assert ours.size == theirs.GetSize() and ours.origin == pytest.approx(theirs.GetOrigin())


def test_another_step_keeps_the_centre_and_the_box():
    fine = GRID.with_step(0.5)
    np.testing.assert_allclose(fine.centre, GRID.centre)
    np.testing.assert_allclose(fine.size * fine.step, GRID.size * GRID.step, atol=0.25)
    assert Grid((10, 10), (1, 1)).with_step(0.25).size == (40, 40, 1)


def test_grids_match_up_to_rounding():
    assert GRID.matches(Grid.from_affine(GRID.size, GRID.affine.astype(np.float32)))
    assert not GRID.matches(GRID.moved(np.eye(4) + 0.1 * np.eye(4, k=3)))


def test_a_2d_image_is_one_read_only_slice():
    image = Image.from_array(np.ones((4, 5)), spacing=(0.5, 2))
    assert (image.volume.shape, np.shape(image), image.grid.spacing) == ((1, 4, 5), (4, 5), (0.5, 2, 1))
    assert image.frame(0) is image and not image.volume.flags.writeable
    for misuse in lambda: image.frame(1), lambda: Image(image.volume, GRID), lambda: Image.from_array([1, 2]):
        with pytest.raises(InputError):
            misuse()
