from dataclasses import replace

import meshio
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter

import sonofuse as sf
from sonofuse.cli import main
from sonofuse.core.bspline import BSpline
from sonofuse.core.labels import looks_like_labels
from sonofuse.core.transforms import Affine, Chain, rotation
from sonofuse.io.records import grid_to_record, write_record
from sonofuse.io.transforms import write_transform

ECHO = sf.Grid((50, 44, 40), (0.9, 1.1, 1.3), np.array([-20.0, -25, 5]), rotation([0.2, -0.1, 0.3]))
SCAN = sf.Grid((48, 52, 16), (1.5, 1.4, 5.0), np.array([100.0, 50, -80]), rotation([0.9, 0.4, -0.5]))


@pytest.fixture
def result(tmp_path, rng):
    knots = sf.Grid((12, 12, 12), (20, 20, 20), ECHO.centre - 110)
    rigid = Affine.from_linear(rotation([1, 2, 0.5]), SCAN.centre - ECHO.centre, ECHO.centre)
    chain = Chain((BSpline(knots, rng.normal(0, 2, (12, 12, 12, 3))), rigid))
    write_transform(chain, tmp_path / "result/echo_to_scan.h5")
    write_transform(chain.inverse(), tmp_path / "result/scan_to_echo.h5")
    grids = {"echo_grid": grid_to_record(ECHO), "scan_grid": grid_to_record(SCAN), "rigid": rigid.matrix}
    empty = dict.fromkeys(("options", "timings", "notes", "landmarks", "deformation", "track", "regions"), ())
    made = {
        "method": "regions",
        "verdict": "good",
        "reasons": [],
        "checks": [],
        "sha256": {"echo": "", "scan": ""},
    }
    write_record(tmp_path / "result", "fusion", grids | empty | made)
    return tmp_path / "result"


@pytest.mark.parametrize(("to", "home", "grid"), [("scan", ECHO, SCAN), ("echo", SCAN, ECHO)])
def test_simpleitk_reproduces_our_image(to, home, grid, result, tmp_path, rng):
    volume = gaussian_filter(rng.normal(size=home.shape), 3 / home.step[::-1]).astype(np.float32)
    sf.write(sf.Image(volume, home), tmp_path / "in.nii")
    ours = sf.apply(result, tmp_path / "in.nii", to=to, out=tmp_path / "out.nii")
    written, fetch = sitk.ReadImage(tmp_path / "out.nii"), sitk.ReadTransform(next(result.glob(f"{to}_to_*")))
    theirs = sitk.GetArrayFromImage(sitk.Resample(sitk.ReadImage(tmp_path / "in.nii"), written, fetch))
    both = ours.field_of_view & (theirs != 0)
    assert sf.read(written).grid.matches(grid) and np.mean(ours.field_of_view != (theirs != 0)) < 0.002
    assert both.mean() > 0.1 and np.abs(sitk.GetArrayFromImage(written) - theirs)[both].max() < 0.01 * np.ptp(
        volume
    )


def test_points_meshes_and_labels_go_the_same_way_and_come_back(result, tmp_path, rng):
    points = ECHO.centre + rng.uniform(-15, 15, (30, 3))
    there = sf.apply(result, points, to="scan")
    forward = sitk.ReadTransform(result / "echo_to_scan.h5")
    np.testing.assert_allclose(there, [forward.TransformPoint(point) for point in points.tolist()])
    assert np.linalg.norm(sf.apply(result, there, to="echo") - points, axis=1).max() < 0.1

    sf.write(meshio.Mesh(points, [("triangle", np.arange(30).reshape(10, 3))]), tmp_path / "in.stl")
    sf.write(sf.PointSet(points), tmp_path / "in.fcsv")
    ball = np.linalg.norm(ECHO.points() - points[0], axis=1).reshape(ECHO.shape) < 7
    sf.write(sf.Image(ball * np.float32(200), ECHO), tmp_path / "in.nrrd")
    for source, out in ("in.stl", "out.ply"), ("in.fcsv", "out.mrk.json"), ("in.nrrd", "out.nii.gz"):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["apply", result, tmp_path / source, "--to", "scan", "--out", tmp_path / out])
    np.testing.assert_allclose(sf.read(tmp_path / "out.ply").points, there, atol=1e-3)
    np.testing.assert_allclose(sf.read(tmp_path / "out.mrk.json").positions, there)
    labels = sf.read(tmp_path / "out.nii.gz").volume
    assert np.unique(labels).tolist() == [0, 200]
    assert np.linalg.norm(SCAN.points(labels > 0).mean(axis=0) - there[0]) < 1
    assert len(np.unique(sf.apply(result, tmp_path / "in.nrrd", to="scan", labels=False).volume)) > 2


def test_every_frame_is_carried_and_a_missing_spacing_is_the_echos(result):
    def frame(index):
        return sf.Image(np.full(ECHO.shape, index + 0.5, np.float32), sf.Grid(ECHO.size))

    carried = sf.apply(result, replace(frame(0), frames=3, load_frame=frame), to="scan")
    assert [carried.frame(index).volume.max() for index in range(carried.frames)] == [0.5, 1.5, 2.5]


def test_mistakes_are_refused(result, tmp_path):
    scan = sf.Image(np.ones(SCAN.shape, np.uint8), SCAN)
    for wrong_side in scan, sf.read(scan, spacing=1):
        with pytest.raises(sf.InputError, match="--to echo"):
            sf.apply(result, wrong_side, to="scan")
    with pytest.raises(sf.InputError, match="is an input"):
        sf.apply(result, scan, to="echo", out=result / "echo_to_scan.h5")
    with pytest.raises(sf.InputError, match="not a result"):
        sf.apply(tmp_path, scan, to="echo")
    (result / "result.json").write_text((result / "result.json").read_text().replace('"good"', '"failed"'))
    with pytest.raises(sf.InputError, match="failed"):
        sf.apply(result, scan, to="echo")


def test_labels_are_told_from_real_images(data):
    images = ["echo3d/TTE.mhd", "ct/ct.nii.gz", "acdc/test/patient101_ED.nii.gz", "pairs/ct1/echo.nii.gz"]
    labels = ["ct/heart.nii.gz", "acdc/test/patient101_ED_gt.nii.gz"]
    assert [name for name in images + labels if looks_like_labels(sf.read(data / name).volume)] == labels
    assert looks_like_labels(np.arange(216).reshape(6, 6, 6).repeat(8, 2))
