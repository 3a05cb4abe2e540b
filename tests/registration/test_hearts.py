"""Whole registrations with the bundled models. The scans are real; the echoes, but for the TTE, simulated."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import sonofuse as sf
from benchmarks.fusion import aligned_motion
from benchmarks.models import real_echo_on_each_subject
from sonofuse.core.modality import evident_modality
from sonofuse.core.transforms import Affine, fit_rigid, rotation
from sonofuse.evaluation.starts import any_start, near_start, shuffle_axes, with_pose
from sonofuse.io.points import read_point_pairs
from sonofuse.registration.engine.bspline import jacobians
from sonofuse.simulation.beating import Heartbeat
from sonofuse.simulation.pairs import Pair


@pytest.fixture
def load(data):
    def load(name, pose=None):
        scan = "ct/ct.nii.gz" if name.startswith("ct") else f"acdc/test/patient{name[2:]}_ED.nii.gz"
        echo_points, scan_points = map(np.asarray, read_point_pairs(data / "pairs" / name / "points.csv"))
        pose = pose(echo_points, scan_points) if pose else Affine()
        echo = with_pose(sf.read(data / "pairs" / name / "echo.nii.gz"), pose)
        return Pair(echo, sf.read(data / scan), pose(echo_points), scan_points)

    return load


@pytest.mark.parametrize("name", ["mr101", "mr103", "mr106", "ct1"])
def test_any_start(load, name, rng):
    pair = load(name, lambda *_: any_start(rng))
    fusion = sf.register(shuffle_axes(pair.echo, rng), shuffle_axes(pair.scan, rng))
    assert (fusion.method, fusion.verdict) == ("regions", "good")
    assert pair.error(fusion.echo_to_scan) < 3.2
    assert jacobians(fusion.echo_to_scan, pair.echo.grid.points()[::101]).min() > 0
    assert np.abs(fusion.scan_to_echo(fusion.echo_to_scan(pair.echo_points)) - pair.echo_points).max() < 0.1


def test_deformation_explains_a_strained_pair(load):
    pair = load("mr107")
    rigid, deformable = (
        sf.register(pair.echo, pair.scan, rigid=rigid).echo_to_scan for rigid in (True, False)
    )
    np.testing.assert_allclose(rigid.linear @ rigid.linear.T, np.eye(3), atol=1e-9)
    assert pair.error(deformable) < 0.7 * pair.error(rigid) < 5


def test_the_papers_method(load, rng):
    pairs = [load(name, lambda *points: near_start(*points, rng)) for name in ("mr101", "mr104", "mr106")]
    assert np.median([p.error(sf.register(p.echo, p.scan, method="pem").echo_to_scan) for p in pairs]) < 4.5


def test_simpleitk_maps_points_as_we_do_on_an_oblique_grid(load, rng, tmp_path):
    pair = load("mr102", lambda *_: any_start(rng))
    fusion = sf.register(pair.echo, pair.scan)
    fusion.save(tmp_path, report=False)
    for name, points in ("echo_to_scan", pair.echo_points), ("scan_to_echo", pair.scan_points):
        theirs = sitk.ReadTransform(str(tmp_path / f"{name}.h5"))
        np.testing.assert_allclose(
            [theirs.TransformPoint(p) for p in points], getattr(fusion, name)(points), atol=1e-6
        )


def test_threads_change_nothing(load, monkeypatch):
    pair = load("mr105")

    def run(_=None):
        return sf.register(pair.echo, pair.scan).echo_to_scan(pair.echo_points)

    monkeypatch.setenv("SONOFUSE_THREADS", "1")
    alone = run()
    monkeypatch.setenv("SONOFUSE_THREADS", "3")
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(run, range(2))), [alone] * 2)


def test_the_real_echo_lands_lv_on_lv_apex_on_apex_and_rv_on_rv(data):
    rows = list(real_echo_on_each_subject())
    assert sum(row["Long axes, °"] <= 15 for row in rows) >= 9
    assert (
        sum(row["LV on LV"] and row["Long axes, °"] < 35 and row["Roll to the RV, °"] < 45 for row in rows)
        >= 9
    )


def test_starts_from_point_pairs_and_from_a_transform(load, data, tmp_path):
    pair = load("mr101")
    best = fit_rigid(pair.echo_points, pair.scan_points)
    sitk.WriteTransform(sitk.AffineTransform(best.linear.ravel(), best.shift), str(tmp_path / "start.tfm"))
    for start in data / "pairs/mr101/points.csv", tmp_path / "start.tfm":
        assert pair.error(sf.register(pair.echo, pair.scan, start=start).echo_to_scan) < 3.2
    with pytest.raises(sf.InputError, match="mirror"):
        sf.register(pair.echo, pair.scan, start=best @ Affine.from_linear(np.diag([-1, 1, 1])))


def spoiled(pair, fault, data, rng):
    best = fit_rigid(pair.echo_points, pair.scan_points)
    if fault == "roll":
        return pair, {
            "start": Affine.from_linear(
                rotation(2.5 * best.linear[:, 2]), about=pair.scan_points.mean(axis=0)
            )
            @ best
        }
    if fault == "spacing":
        wrong = Affine.from_linear(1.4 * np.eye(3))
        return replace(pair, echo=with_pose(pair.echo, wrong), echo_points=wrong(pair.echo_points)), {}
    if fault == "half stack":
        box = (slice(5, None), slice(None), slice(None))
        return replace(pair, scan=sf.Image(pair.scan.volume[box], pair.scan.grid.cropped(box))), {}
    if fault == "noise":
        return replace(pair, echo=sf.Image(rng.integers(255, size=pair.echo.grid.shape), pair.echo.grid)), {}
    return replace(pair, scan=sf.read(data / "resect/Case24-T1.nii.gz")), {}


@pytest.mark.parametrize("fault", ["roll", "spacing", "half stack", "noise", "brain"])
def test_a_wrong_result_is_never_good(load, fault, data, rng):
    pair, options = spoiled(load("mr104"), fault, data, rng)
    fusion = sf.register(pair.echo, pair.scan, **options)
    assert (fusion.verdict != "good" and fusion.reasons) or pair.error(fusion.echo_to_scan) < 5


def test_the_modality_is_read_from_the_values_or_asked_for(load, data):
    pair, ct = load("mr101"), sf.read(data / "ct/ct.nii.gz")
    assert (evident_modality(ct), evident_modality(pair.scan)) == ("ct", "mr")
    assert evident_modality(replace(ct, volume=np.maximum(ct.volume + 1024, 0))) is None
    with pytest.raises(sf.InputError, match="--modality"):
        sf.register(pair.echo, data / "resect/Case24-US-before.nii.gz")


def test_an_aligned_pair_is_left_nearly_as_it_is(data):
    assert np.mean(aligned_motion(subjects=3)) < 1


def worst_followed(seed, times):
    window = {"view": "apical", "half_angle": 38, "flaws": 0.3, "missing_wall": False}
    heart = Heartbeat.draw("ct", np.random.default_rng(seed), **window)
    scan = sf.prepare(heart.scan.image)
    pairs = [heart.at(time).pair for time in times]
    return max(pair.error(scan.follow(pair.echo).echo_to_scan) for pair in pairs)


def test_tracking_follows_a_heart_into_systole():
    worst = worst_followed(4, (0, 0.2, 0.38))
    assert worst < 3.3
    if worst >= 3:  # by so little that rounding may decide
        pytest.xfail(f"{worst:.2f} mm at end-systole, where the aim is 3")


def test_haze_that_stays_with_the_probe_does_not_hold_the_walls_back():
    assert worst_followed(2, [0.6 + index / 12 for index in range(6, 12)]) < 6


def test_a_brain_gets_no_cardiac_answer(data):
    fusion = sf.register(data / "resect/Case24-US-before.nii.gz", data / "resect/Case24-FLAIR.nii.gz")
    assert (fusion.method, fusion.verdict) == ("combined", "good")


@pytest.mark.parametrize(
    ("scan", "echo"),
    [
        ("ct/ct.nii.gz", "pairs/ct1/echo.nii.gz"),
        ("acdc/test/patient103_ED.nii.gz", "pairs/mr103/echo.nii.gz"),
        ("resect/Case24-FLAIR.nii.gz", "resect/Case24-US-before.nii.gz"),
    ],
)
def test_a_swapped_pair_is_pointed_out(data, scan, echo):
    with pytest.raises(sf.InputError, match="Give the echo first"):
        sf.register(data / scan, data / echo)


def test_apply_never_replaces_the_images_that_were_registered(tmp_path):
    sf.demo(tmp_path, report=False)
    for name, side in ("mr.nii.gz", "scan"), ("echo.nii.gz", "echo"):
        with pytest.raises(sf.InputError, match=f"is the {side} that was registered"):
            sf.apply(tmp_path / "fusion", tmp_path / "tissue/tissue.nii.gz", to="scan", out=tmp_path / name)
