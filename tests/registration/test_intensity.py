from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import sonofuse as sf
from sonofuse.core.transforms import Affine, rotation
from sonofuse.evaluation.starts import near_start, shuffle_axes, with_pose
from sonofuse.filters.resample import resample
from sonofuse.io.points import read_point_pairs
from sonofuse.registration.engine.bspline import jacobians
from sonofuse.registration.methods.intensity import similarities
from sonofuse.registration.methods.intensity.method import INTENSITY_METHODS
from sonofuse.registration.methods.intensity.pyramids import FINE, Pyramids, View
from sonofuse.registration.methods.intensity.representations import TENSORS, orientation
from sonofuse.registration.methods.intensity.search import shifted_products
from sonofuse.registration.methods.intensity.tuning import IntensityTuning
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.registration.methods.table import METHODS

CELLS = np.array([0, 70, 200])


@pytest.fixture(scope="module")
def phantom():
    """A scan of folded sheets, and a speckled cone of their interfaces that lies at the same place."""
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.normal(size=(64, 64, 64)), 3)
    tissue = ndimage.gaussian_filter((field > 0).astype(float), 0.7)
    z, y, x = np.indices(tissue.shape)
    cone = (np.hypot(x - 32, y - 32) < 0.45 * z) & (z < 56)
    bright = 1.3 - tissue + 2 * ndimage.gaussian_gradient_magnitude(tissue, 1)
    echo = sf.Image.from_array((bright * rng.gamma(8, size=tissue.shape) * cone).astype(np.float32), 1.0)
    scan = sf.Image.from_array((100 * tissue + rng.normal(50, 4, tissue.shape)).astype(np.float32), 1.0)
    return echo, scan, echo.grid.points(cone)[::200]


def align(method, echo, scan, start, *, rigid, scan_is_echo):
    return METHODS[method].align(
        Source(echo), Target(scan, modality="us" if scan_is_echo else "mr"), start, rigid
    )


def miss(transform, points, targets):
    return np.linalg.norm(transform(points) - targets, axis=1).mean()


@pytest.mark.parametrize("method", [method.name for method in INTENSITY_METHODS])
def test_every_method_recovers_a_pose_and_never_folds(method, phantom, rng):
    echo, scan, points = phantom
    start = near_start(points, points, rng, (15, 20), (10, 12))
    found = align(method, echo, scan, start, rigid=False, scan_is_echo=False)
    assert (found.method.name, found.estimate.verdict) == (method, "good")
    assert max(miss(found.rigid, points, points), miss(found.transform, points, points)) < 1  # a voxel
    assert jacobians(found.transform, echo.grid.with_step(3).points()).min() > 0.2


def test_the_order_of_axes_and_the_number_of_threads_do_not_matter(phantom, rng, monkeypatch):
    echo, scan, points = phantom
    pose = Affine.from_linear(rotation([0.1, -0.1, 0.2]), (4, -5, 3), points.mean(axis=0))
    pair = shuffle_axes(with_pose(echo, pose), rng), shuffle_axes(scan, rng)
    results = []
    for threads in "1", "2":
        monkeypatch.setenv("SONOFUSE_THREADS", threads)
        results.append(align("orientation", *pair, Affine(), rigid=True, scan_is_echo=False).transform)
    np.testing.assert_array_equal(results[0].matrix, results[1].matrix)
    assert miss(results[0], pose(points), points) < 0.5


def test_echo_to_echo_ignores_the_cones_and_follows_a_bulge(phantom):
    echo, _, points = phantom

    def bulge(at):
        return at + np.exp(-((at - (32, 32, 40)) ** 2).sum(axis=1, keepdims=True) / 400) * (3, 0, 0)

    # Both cones lie at the same place, and only what is inside them has moved.
    cone = echo.volume > 0
    moved = resample(echo.volume, echo.grid, echo.grid, bulge)
    other = replace(echo, volume=np.where(moved > 0, moved, echo.volume) * cone)
    found = align(METHODS["auto"].for_echoes.name, other, echo, Affine(), rigid=False, scan_is_echo=True)
    assert miss(found.transform, points, bulge(points)) < min(
        0.35, 0.6 * miss(found.rigid, points, bulge(points))
    )


@pytest.mark.parametrize(
    "case", ["apart", "touching", "blank echo", "flat scan", "noise", "upside down", "sliver"]
)
def test_what_cannot_be_registered_is_never_good(case, phantom, rng):
    echo, scan, points = phantom
    start = {
        "apart": Affine.from_linear(np.eye(3), 500),
        "touching": Affine.from_linear(np.eye(3), (0, 0, 75)),
        "upside down": Affine.from_linear(rotation([np.pi, 0, 0]), 0, points.mean(axis=0)),
    }.get(case, Affine())
    if case == "blank echo":
        echo = replace(echo, field_of_view=np.zeros(echo.grid.shape, bool))
    if case == "sliver":
        echo = sf.Image(echo.volume[40:43], echo.grid.cropped(np.s_[40:43, :, :]))
    if case in ("flat scan", "noise"):
        scan = replace(scan, volume=rng.normal(5, case == "noise", scan.grid.shape).astype(np.float32))
    found = align("orientation", echo, scan, start, rigid=False, scan_is_echo=False)
    assert found.estimate.verdict != "good" and np.isfinite(found.transform(points)).all()
    if case == "apart":
        assert found.estimate.verdict == "failed" and "overlap" in found.estimate.reasons[0]


def test_padding_is_unknown_and_a_large_scan_is_cropped(phantom):
    echo, scan, _ = phantom
    grid = sf.Grid((364, 364, 104), (1, 1, 1), (-150, -150, -20))
    scene = Pyramids.from_images(
        echo, sf.Image(resample(scan.volume, scan.grid, grid), grid), Affine(), False, IntensityTuning()
    )
    assert max(scene.scans[FINE].grid.size) < 130
    assert scene.scans[FINE].covers(np.array([[32, 32, 32], [32, 32, -6.0]])).tolist() == [True, False]


@pytest.mark.parametrize("name", ["T1", "FLAIR"])
def test_a_real_brain_from_a_perturbed_pose(name, data, rng):
    folder = data / "resect"
    echo, scan = sf.read(folder / "Case24-US-before.nii.gz"), sf.read(folder / f"Case24-{name}.nii.gz")
    points = [side.positions for side in read_point_pairs(folder / "Case24-MRI-beforeUS.tag")]
    box = np.s_[9:, :95, 4:90]
    start = near_start(*points, rng, (10, 10), (10, 10))
    scan = sf.Image(scan.volume[box], scan.grid.cropped(box))
    found = align(METHODS["auto"].for_scans.name, echo, scan, start, rigid=False, scan_is_echo=False)
    assert miss(found.transform, *points) < 1.8 and found.estimate.verdict == "good"


def test_orientation_is_the_tensor_of_the_normal():
    normal = np.array([2, -1, 2]) / 3
    grid = sf.Grid((31, 31, 31), (1, 1, 1))
    sheet = (
        np.exp(-(((grid.points() - grid.centre) @ normal) ** 2) / 4).reshape(grid.shape).astype(np.float32)
    )
    channels = np.array(orientation(View(sheet, np.ones(grid.shape, bool), grid)))[:, 15, 15, 15]
    assert abs(np.linalg.eigh(np.tensordot(channels, TENSORS, 1))[1][:, -1] @ normal) > 0.98


def test_shifted_products_match_numpy(rng):
    target, values = rng.normal(size=(9, 8, 7, 3)).astype(np.float32), rng.normal(size=(20, 3))
    corners, padded = rng.integers(-6, 10, (20, 3)), np.pad(target, [(10, 10)] * 3 + [(0, 0)])
    windows = [padded[z : z + 5, y : y + 5, x : x + 5] for z, y, x in corners + 10]
    expected = np.einsum("pzyxc,pc->zyxc", windows, values)
    np.testing.assert_allclose(shifted_products(corners, values, target, 2), expected, atol=1e-5)


def test_lc2_is_a_ridge_regression(rng):
    scan = rng.normal(size=(200, 2)).astype(np.float32)
    echo = (scan @ [[2], [-1]] + rng.normal(size=(200, 1))).astype(np.float32)
    covariance = np.cov(np.hstack([echo, scan]).T, bias=True) + 0.5 * np.eye(3)
    explained = covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:], covariance[0, 1:])
    expected = 200 * 2 * explained / covariance[0, 0] ** 0.5 * 200 / 230
    assert similarities.linear_combination(echo, scan, np.array([0, 200]))[0] == pytest.approx(expected, 1e-5)


def test_mutual_information_matches_scipy(rng):
    from scipy.interpolate import BSpline
    from scipy.stats import entropy

    echo = rng.uniform(size=(200, 1)).astype(np.float32)
    scan = np.abs(2 * echo - 1)
    first, second = (
        BSpline.design_matrix(8 * v[:, 0], np.arange(-2.0, 11), 2).toarray() for v in (echo, scan)
    )
    joint = first.T @ second
    ratio = (entropy(joint.sum(axis=0)) + entropy(joint.sum(axis=1))) / entropy(joint.ravel())
    score, _ = similarities.mutual_information(echo, scan, np.array([0, 200]))
    assert score == pytest.approx(200 * 10 * (ratio - 1) * 200 / 230, 1e-4)


@pytest.mark.parametrize(
    ("name", "channels"),
    [("product", 5), ("linear_combination", 2), ("squared_correlation", 1), ("mutual_information", 1)],
)
def test_gradients_match_finite_differences(name, channels, rng):
    similarity = getattr(similarities, name)
    echo = rng.uniform(0.1, 0.9, (200, channels)).astype(np.float32)
    scan = (0.7 * echo + rng.uniform(0, 0.3, echo.shape)).astype(np.float32)
    pulls = similarity(echo, scan, CELLS)[1]
    step = (1e-3 * np.sign(pulls) * rng.uniform(size=scan.shape)).astype(np.float32)
    change = similarity(echo, scan + step, CELLS)[0] - similarity(echo, scan - step, CELLS)[0]
    assert change == pytest.approx(2 * np.vdot(pulls, step), 0.01)
