import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from sonofuse import Grid
from sonofuse.core.bspline import BSpline, displacements, spread
from sonofuse.core.transforms import Affine, Chain, fit_rigid, random_rotation, rotation


@pytest.fixture
def spline(rng):
    knots = Grid((10, 9, 8), (15, 20, 25), np.array([-5.0, 8, 3]), rotation([0.3, -0.5, 0.9]))
    return BSpline(knots, rng.normal(0, 2, (*knots.shape, 3)))


def test_rotations_agree_with_scipy(rng):
    vectors = np.vstack([np.zeros(3), rng.normal(0, 2, (20, 3))])
    np.testing.assert_allclose(rotation(vectors), Rotation.from_rotvec(vectors).as_matrix(), atol=1e-12)
    assert np.abs(np.mean([random_rotation(rng) for _ in range(1000)], axis=0)).max() < 0.06


@pytest.mark.parametrize("mirror", [1, -1])
def test_a_rigid_fit_agrees_with_scipy_and_never_mirrors(mirror, rng):
    source, weights = rng.normal(size=(12, 3)), rng.random(12)
    target = mirror * source @ random_rotation(rng).T + rng.normal(5, 0.1, source.shape)
    fitted = fit_rigid(source, target, weights)
    centred = [points - np.average(points, 0, weights) for points in (target, source)]
    np.testing.assert_allclose(
        fitted.linear, Rotation.align_vectors(*centred, weights)[0].as_matrix(), atol=1e-9
    )
    np.testing.assert_allclose(np.average(fitted(source) - target, 0, weights), 0, atol=1e-9)


def test_order_of_composition():
    turn, shift = (
        Affine.from_linear(rotation([0, 0, np.pi / 2]), about=(1, 0, 0)),
        Affine.from_linear(np.eye(3), (0, 5, 0)),
    )
    for both in shift @ turn, Chain((turn, shift)):
        np.testing.assert_allclose(both([2, 0, 0]), [1, 6, 0])
        np.testing.assert_allclose(both.inverse()([1, 6, 0]), [2, 0, 0], atol=1e-12)


def test_a_spline_agrees_with_itk_inside_and_outside_its_knots(spline, rng):
    knots, theirs = spline.knots, sitk.BSplineTransform(3)
    theirs.SetFixedParameters([*knots.size, *knots.origin, *knots.spacing, *knots.direction.ravel()])
    theirs.SetParameters(np.moveaxis(spline.coefficients, 3, 0).ravel())
    points = knots.to_points(rng.uniform(-1, knots.size, (500, 3)))
    np.testing.assert_allclose(spline(points), [theirs.TransformPoint(p) for p in points.tolist()], atol=1e-9)


def test_a_splines_inverse_undoes_it(spline, rng):
    points = spline.knots.to_points(rng.uniform(2.5, np.subtract(spline.knots.size, 3.5), (2000, 3)))
    assert np.linalg.norm(spline(points) - points, axis=1).max() > 2
    assert np.linalg.norm(spline.inverse()(spline(points)) - points, axis=1).max() < 0.1


def test_spreading_is_the_transpose_of_gathering(spline, rng):
    indices, vectors = rng.uniform(0, 8, (100, 3)), rng.normal(size=(100, 3))
    gathered = np.vdot(displacements(spline.coefficients, indices), vectors)
    assert np.vdot(spline.coefficients, spread(vectors, indices, spline.knots)) == pytest.approx(gathered)
