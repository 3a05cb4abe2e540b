import numpy as np
import pytest
from scipy import ndimage

import sonofuse as sf
from sonofuse.evaluation.starts import shuffle_axes
from sonofuse.filters.resample import resample, sample
from sonofuse.filters.slices import Study


def test_slipped_slices_of_a_real_stack_are_put_back(data, rng):
    scan, mr = sf.read(data / "acdc/train/patient007_ED.nii.gz"), sf.load_model("mr")
    moves, volume = np.zeros((len(scan.volume), 3)), scan.volume.astype(float)
    moves[[2, 5], :2] = (8, -5), (-3, 9)
    for z in 2, 5:
        volume[z] = ndimage.shift(volume[z], (moves[z] / scan.grid.step)[1::-1], order=1)
    found = mr.detect(shuffle_axes(sf.Image(volume, scan.grid), rng))
    points = scan.grid.to_points(np.outer(range(len(volume)), (0, 0, 1)))
    assert np.abs(found.in_line(points) - points + moves @ scan.grid.direction.T).max() < 3
    assert "2 of 10 slices" in found.notes[0] and not mr.detect(scan).notes


@pytest.fixture
def body(rng):
    grid = sf.Grid((90, 90, 90), (2, 2, 2), (-90, -90, -90))
    return 100 + 2000 * ndimage.gaussian_filter(rng.normal(size=grid.shape), 3), grid


def test_long_axes_are_moved_scaled_and_joined_and_strangers_left_out(body, rng):
    stack = sf.Grid((80, 80, 6), (2, 2, 16), (-80, -80, -40))
    plane = sf.Grid((80, 80, 1), (2, 2, 7), (-80, 0, -80), np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]))
    slipped = sf.Grid(plane.size, plane.spacing, plane.origin + np.array([6, 0, -4.5]), plane.direction)
    companions = sf.Image(2 * resample(*body, plane), slipped), sf.Image(rng.uniform(size=plane.shape), plane)
    study = Study.from_image(sf.Image(resample(*body, stack), stack, companions=companions))
    study = study.realigned(sf.Image(np.zeros(stack.shape), stack), np.zeros(3))
    assert len(study.crossing) == 1 and study.crossing[0].grid.matches(plane)
    joined, beyond = study.joined(np.zeros(3)), np.outer(range(-30, 30), (1, 0, 0)) + np.array([0, 0, 64])
    np.testing.assert_allclose(sample(joined.volume, joined.grid, beyond), sample(*body, beyond), atol=12)
    assert sample(joined.field_of_view, joined.grid, np.array([(0, 0, 64), (0, 30, 64)])).tolist() == [1, 0]
