"""The similarity, the transforms' gradients and the optimisers, against plain versions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, optimize

import sonofuse as sf
from sonofuse.core.bspline import BSpline
from sonofuse.core.transforms import Affine, Chain, distance, random_rotation, rotation
from sonofuse.filters.resample import resample
from sonofuse.registration.engine import bspline as deformation
from sonofuse.registration.engine.bspline import Stiffness, fit_deformation, jacobians
from sonofuse.registration.engine.features import Features
from sonofuse.registration.engine.optimise import conjugate_gradients, quasi_newton
from sonofuse.registration.engine.rigid import RigidObjective, Stretch, WallOffsets, refine_rigid
from sonofuse.registration.engine.similarity import Level, LocalCorrelation
from sonofuse.registration.methods.pem import EdgeMapMethod, block_correlations
from sonofuse.simulation.fields import random_warp

GRID = sf.Grid((44, 40, 36), (2, 2.2, 2.5), np.array([-30.0, 12, 5]), rotation((0.3, -0.5, 0.2)))
EVERYWHERE = np.ones(GRID.shape, bool)
MIDDLE = np.pad(np.ones(np.subtract(GRID.shape, 12), bool), 6)


@pytest.fixture(scope="module")
def textures():
    noise = np.random.default_rng(1).normal(size=(2, *GRID.shape))
    return [30 * ndimage.gaussian_filter(channel, 2.5) for channel in noise]


def level_for(textures, truth, power=1):
    echo = Features.from_channels(
        [resample(texture, GRID, GRID, truth, outside=None) for texture in textures], EVERYWHERE, GRID
    )
    similarity = LocalCorrelation((0.7, 0.3), (0.05, 0.05), power)
    return Level.from_band(echo, MIDDLE, 16, Features.from_channels(textures, EVERYWHERE, GRID), similarity)


def assert_gradient(objective, point, rng):
    slope = objective(point)[1]
    for _ in range(4):
        step = 0.02 * rng.normal(size=point.shape)
        difference = (objective(point + step)[0] - objective(point - step)[0]) / 2
        assert difference == pytest.approx(slope @ step, rel=0.02, abs=2e-3 * np.linalg.norm(slope * step))


@pytest.mark.parametrize("channels", [1, 2, 4, 7])
def test_interpolation_agrees_with_scipy(channels, rng):
    indices, textures = rng.uniform(-2, 45, (500, 3)), rng.normal(size=(channels, *GRID.shape))
    values, _ = Features.from_channels(textures, EVERYWHERE, GRID).at(GRID.to_points(indices))
    for channel, texture in enumerate(textures):
        expected = ndimage.map_coordinates(texture, indices.T[::-1], order=1, mode="nearest")
        np.testing.assert_allclose(values[:, channel], expected, atol=1e-5)


@pytest.mark.parametrize("channels", [1, 4, 6])
def test_local_correlation_agrees_with_numpy(channels, rng):
    echo, scan = rng.normal(100, 1, (2, 50, channels)).astype(np.float32)
    score, _ = LocalCorrelation((1,) * channels, (0,) * channels)(echo, scan, np.array([0, 20, 50]))
    expected = sum(
        len(echo[rows]) * np.corrcoef(echo[rows, c], scan[rows, c])[0, 1]
        for rows in (slice(20), slice(20, 50))
        for c in range(channels)
    )
    assert score == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("power", [1, 4])
def test_rigid_gradient_agrees_with_finite_differences(textures, power, rng):
    level = level_for(textures, Affine(), power)
    level = replace(
        level, normals=level.points * 0 + random_rotation(rng)[0] * np.sin(level.points[:, :1] / 9)
    )
    start, axial = Affine.from_linear(rotation((0.02, 0, 0.03)), about=GRID.centre), np.full((3, 3), 1 / 3)
    freedoms = [Stretch(axial, 2), Stretch(np.eye(3) - axial, 1)], WallOffsets.smooth(level, 20, 4, 1e-3)
    assert_gradient(RigidObjective.around(level.overlap(start), start, *freedoms), rng.normal(size=13), rng)


def test_a_wall_that_one_image_shows_further_out_does_not_move_the_pose():
    """A bumpy ball, whose wall the echo shows up to 3 mm further out on one side."""
    arms = GRID.points() - GRID.centre
    radii = np.linalg.norm(arms, axis=1) + 1e-9
    outwards = arms / radii[:, None]
    depths = 28 + 1.5 * np.sin(7 * outwards).sum(axis=1) - radii
    echo, scan = (
        Features.from_channels([np.tanh(depth / 3).reshape(GRID.shape)], EVERYWHERE, GRID)
        for depth in (depths + 3 * np.maximum(outwards[:, 0], 0) ** 2, depths)
    )
    band = np.abs(depths).reshape(GRID.shape) < 7
    level = Level.from_band(echo, band, 10, scan, LocalCorrelation((1,), (0.05,), 10))
    level = replace(level, normals=(level.points - GRID.centre) / 28)
    plain, free = (
        distance(refine_rigid(level, Affine(), (), 40, walls).linear, Affine(), level.points)
        for walls in (None, WallOffsets.smooth(level, 28, 20, 2e-4))
    )
    assert free < 0.4 and free < plain / 2


def test_deformation_gradient_agrees_with_finite_differences(textures, rng):
    linear = Affine.from_linear(rotation((0.02, 0, 0.03)) * 1.02, about=GRID.centre)
    knots = sf.Grid((9, 8, 10), (20,) * 3, GRID.to_points((-14, -12, -14)), GRID.direction)
    start = BSpline(knots, rng.normal(size=(*knots.shape, 3)))
    match = level_for(textures, Affine()).overlap(linear)
    objective, _ = deformation.deformation_objective(match, start, linear, Stiffness(20, 50, 0.5))
    assert_gradient(objective, 0.05 * rng.normal(size=start.coefficients.size), rng)


def test_energies_are_the_integrals_of_squared_derivatives(rng):
    spline = BSpline(sf.Grid((5, 6, 5), (1, 1, 1)), rng.normal(size=(5, 6, 5, 3)))
    h = 0.04
    inside = sf.Grid((50, 75, 50), (h,) * 3, np.full(3, 1 + h / 2))
    field = (spline(inside.points()) - inside.points()).reshape(*inside.shape, 3)
    first = np.gradient(field, h, axis=(0, 1, 2), edge_order=2)
    second = [np.gradient(slope, h, axis=(0, 1, 2), edge_order=2) for slope in first]
    for weights, derivatives in ((1, 0), first), ((0, 1), second):
        energy = np.vdot(spline.coefficients, deformation.energy_gradient(spline.coefficients, *weights)) / 2
        assert energy == pytest.approx(np.square(derivatives).sum() * h**3, rel=0.03)


@pytest.mark.parametrize("minimise", [quasi_newton, conjugate_gradients])
def test_optimisers_reach_scipys_minimum(minimise, rng):
    matrix, target = rng.normal(size=(12, 6)), rng.normal(size=12)

    def objective(x):
        return np.hypot(matrix @ x - target, 1).sum(), matrix.T @ (
            (r := matrix @ x - target) / np.hypot(r, 1)
        )

    expected = optimize.minimize(objective, np.zeros(6), jac=True).x
    np.testing.assert_allclose(minimise(objective, np.zeros(6), 1.0, 1e-6, 100), expected, atol=1e-3)


def test_rigid_fit_recovers_a_pose(textures):
    truth = Affine.from_linear(rotation((0.05, -0.06, 0.04)), (2, -3, 1), GRID.centre)
    level = level_for(textures, truth)
    assert distance(refine_rigid(level, Affine()).linear, truth, level.points) < 0.1


@pytest.mark.parametrize("minimise", [quasi_newton, conjugate_gradients])
def test_deformation_recovers_a_warp_and_inverts(textures, minimise, rng):
    truth = random_warp(GRID.centre, 40, 3, rng)
    level = level_for(textures, truth)
    spline = fit_deformation([level, level], Affine(), GRID, Stiffness(20, 20), minimise, 20)
    assert distance(spline, truth, level.points) < 0.2 * distance(Affine(), truth, level.points)
    points = GRID.points()[::17]
    assert np.abs(Chain((spline, spline.inverse()))(points) - points).max() < 0.1


def test_a_slack_deformation_of_unrelated_images_does_not_fold(textures):
    level = level_for(textures, Affine.from_linear(rotation((0, 0, 2)), about=GRID.centre))
    spline = fit_deformation([level], Affine(), GRID, Stiffness(10, 0.001), iterations=80)
    assert jacobians(spline, GRID.points()).min() > 0


def test_block_correlation_agrees_with_numpy(rng):
    fixed, moving = (
        rng.normal(size=(12, 12, 12)).astype(np.float32),
        rng.normal(size=(16, 16, 16)).astype(np.float32),
    )
    known = rng.uniform(size=fixed.shape) < 0.8
    scores = block_correlations(fixed, moving, known, np.array([[1, 3, 2]]), 8)
    block = np.s_[1:9, 3:11, 2:10]
    expected = np.corrcoef(fixed[block][known[block]], moving[4:, 0:, 3:][block][known[block]])[0, 1]
    assert scores[0, 4, 0, 3] == pytest.approx(expected, abs=1e-4)


def test_block_matching_copes_with_a_nearly_empty_map_and_a_false_blob():
    x, y, z = ((GRID.points() - GRID.centre) / (16, 22, 29)).T
    shell = np.exp(-(((np.sqrt(x * x + y * y + z * z) - 1) / 0.1) ** 2)).reshape(GRID.shape)
    truth = Affine.from_linear(rotation((0.08, 0.05, -0.06)), (3, -2, 2), GRID.centre)
    moved = resample(shell, GRID, GRID, truth)
    moved[4:9, 4:9, 4:9] = 1
    echo, scan = (
        Features.from_channels([moved], EVERYWHERE, GRID),
        Features.from_channels([shell], EVERYWHERE, GRID),
    )
    assert (
        distance(EdgeMapMethod(rounds=25).match_blocks(echo, scan, Affine()), truth, GRID.points(shell > 0.5))
        < 0.7
    )
    empty = Features.from_channels([0 * shell], EVERYWHERE, GRID)
    for maps in (empty, scan), (echo, empty):
        np.testing.assert_array_equal(EdgeMapMethod().match_blocks(*maps, Affine()).matrix, np.eye(4))
