import csv
import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import sonofuse as sf
from benchmarks.segmentation import dice, ejection_fractions, from_long_axis_contours, on_acdc
from sonofuse.anatomy.structures import LV, STRUCTURES
from sonofuse.core.image import sequence
from sonofuse.evaluation.starts import any_start, shuffle_axes, with_pose
from sonofuse.io.meshes import read_mesh


@pytest.fixture(scope="module")
def ct(data):
    return sf.read(data / "ct/ct.nii.gz")


@pytest.fixture(scope="module")
def acdc_dice(data):
    return dict(zip(("lv", "myocardium", "rv"), on_acdc("test").mean(axis=0), strict=True))


@pytest.mark.parametrize(
    ("name", "least"),
    [("lv", 0.93), ("myocardium", 0.78), ("rv", 0.87)],
)
def test_real_cine_stacks_are_labelled_as_experts_did(acdc_dice, name, least):
    assert acdc_dice[name] >= least


def test_ejection_fractions_are_near_the_experts(data):
    assert np.abs(np.diff(list(ejection_fractions()))).mean() < 6


def test_a_cine_study_follows_its_long_axis_contours(data):
    assert from_long_axis_contours() < min(3, from_long_axis_contours(alone=True))


def test_what_only_long_axis_slices_cross_gets_no_volume(data):
    volumes = sf.segment(data / "formats/cine_mr_dicom", phase=0).volumes
    assert volumes["lv"] and volumes["rv"]
    assert volumes["la"] is volumes["ra"] is volumes["pulmonary"] is None


def test_a_bright_neighbour_is_not_taken_for_the_heart(data):
    found = sf.segment(data / "acdc/train/patient031_ED.nii.gz").labels.volume == STRUCTURES["lv"]
    truth = sf.read(data / "acdc/train/patient031_ED_gt.nii.gz").volume == STRUCTURES["lv"]
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.7


def test_a_real_ct_has_every_structure_where_its_heart_mask_is(ct, data):
    found = sf.segment(ct)
    assert all(10 < found.volumes[name] < 300 for name in list(STRUCTURES)[:6])
    mask = sitk.Resample(
        sitk.ReadImage(data / "ct/heart.nii.gz"), ct.to_sitk(), interpolator=sitk.sitkNearestNeighbor
    )
    assert sitk.GetArrayFromImage(mask)[np.isin(found.labels.volume, range(1, 6))].mean() > 0.95
    for name in "lv", "la", "aorta":
        assert np.median(ct.volume[found.labels.volume == STRUCTURES[name]]) > 300


@pytest.mark.parametrize(
    "stored",
    [
        lambda units: units.clip(0),
        lambda units: units + 1024,
        lambda units: (units.clip(-150, 615) // 3 + 50).astype("u1"),
    ],
    ids=["clipped", "no intercept", "windowed"],
)
def test_a_ct_gives_the_same_heart_however_it_is_stored(ct, stored):
    other = sf.segment(sf.Image(stored(ct.volume), ct.grid))
    assert other.modality == "ct"
    assert min(dice(other.labels.volume, sf.segment(ct).labels.volume, range(1, 7))) > 0.85


def test_files_agree_with_each_other_and_with_simpleitk(ct, rng, tmp_path, run):
    sf.write(scan := with_pose(shuffle_axes(ct, rng), any_start(rng)), tmp_path / "ct.nii.gz")
    assert run(f"segment {tmp_path}/ct.nii.gz --out {tmp_path}/heart")[0] == 0
    labels, segments = (
        sitk.ReadImage(tmp_path / "heart" / name) for name in ("labels.nii.gz", "labels.seg.nrrd")
    )
    assert sf.read(segments).grid.matches(scan.grid) and sf.read(labels).grid.matches(scan.grid)
    np.testing.assert_array_equal(*map(sitk.GetArrayFromImage, (labels, segments)))
    assert [segments.GetMetaData(f"Segment2_{key}") for key in ("Name", "LabelValue")] == ["lv", "3"]
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.Execute(labels)
    rows = list(csv.DictReader((tmp_path / "heart/volumes.csv").read_text().splitlines()))
    assert float(rows[1]["mass_g"]) == pytest.approx(1.05 * float(rows[1]["volume_ml"]), abs=0.2)
    for row in rows[:6]:
        mesh, volume = read_mesh(tmp_path / f"heart/meshes/{row['name']}.stl"), float(row["volume_ml"])
        faces = mesh.cells[0].data
        edges = Counter(map(tuple, np.vstack([faces[:, :2], faces[:, 1:], faces[:, ::-2]])))
        assert all(edges[second, first] == count for (first, second), count in edges.items())
        assert np.linalg.det(mesh.points[faces] - mesh.points[0]).sum() / 6000 == pytest.approx(
            volume, rel=0.05
        )
        assert shapes.GetPhysicalSize(int(row["label"])) / 1000 == pytest.approx(volume, rel=0.05)
    loaded = sf.Segmentation.load(tmp_path / "heart")
    assert loaded.volumes["lv"] == float(rows[2]["volume_ml"]) and "lv" in loaded.meshes
    assert "data:image/jpeg" in (tmp_path / "heart/report.html").read_text()


def test_what_is_mostly_out_of_view_gets_no_volume(data, ct):
    tee = sf.read(data / "echo3d/TEE_aortic_4d.nii.gz")
    found = sf.segment(tee)
    assert found.volumes["lv"] is None and found.ejection_fraction is None
    root = np.rint(tee.grid.to_indices((-41.07, -26.92, -28.62))).astype(int)
    assert found.labels.volume[tuple(root[::-1])] == STRUCTURES["aorta"]
    assert "Too little" in sf.edge_map(tee.frame(0), "us", region="LV").notes[-1]
    heights = np.nonzero(sf.segment(ct).labels.volume == LV)[0]
    box = np.s_[int(np.median(heights)) :, :, :]
    half = sf.segment(sf.Image(ct.volume[box], ct.grid.cropped(box)))
    assert half.volumes["lv"] is None and half.rows[2]["in_view"] == pytest.approx(0.5, abs=0.17)


def test_a_sequence_has_a_curve_and_starts_anywhere(data, tmp_path):
    frames = [
        sf.read(data / f"acdc/{name}.nii.gz") for name in ("systole/patient002_ES", "train/patient002_ED")
    ]
    found = pickle.loads(pickle.dumps(sf.segment(sequence(frames.__getitem__, 2))))
    assert (found.end_diastole, found.labels.frames) == (1, 2)
    assert [row["frame"] for row in found.rows if row["ejection_fraction"] == found.ejection_fraction] == [
        0,
        1,
    ]
    found.save(tmp_path)
    assert "<polyline" in (tmp_path / "report.html").read_text()


def test_a_2d_clip_has_areas_and_an_ejection_fraction(data, tmp_path):
    names = [f"camus/train/patient0001_4CH_{phase}" for phase in ("ED", "ES")]
    pixels, masks = (
        np.stack([sf.read(data / f"{name}{end}.png").array for name in names]) for end in ("", "_gt")
    )
    found = sf.segment(sf.Image.from_array(pixels, 0.75, frames=True))
    assert found.rows[2]["area_cm2"] == pytest.approx((masks[0] == 1).sum() * 0.75**2 / 100, rel=0.25)
    assert 20 < found.ejection_fraction < 80 and not found.meshes
    found.save(tmp_path)
    assert sf.read(tmp_path / "labels.seg.nrrd").shape == pixels.shape[1:]


def test_no_heart_is_one_message_and_no_folder(data, rng, tmp_path, run):
    status, _, message = run(f"segment {data}/resect/Case24-T1.nii.gz --out {tmp_path}/heart")
    assert status == 2 and "Case24-T1.nii.gz" in message and "no heart" in message
    assert not list(tmp_path.iterdir())
    echo = sf.read(data / "pairs/mr101/echo.nii.gz")
    with pytest.raises(sf.InputError, match="no heart"):
        sf.segment(replace(echo, volume=rng.integers(1, 255, echo.shape) * (echo.volume > 0)), modality="us")
