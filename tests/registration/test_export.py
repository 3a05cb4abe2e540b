"""DICOM written back: checked by dciodvfy, and read again by ITK's GDCM. The CT is real, and the echo simulated."""

import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

import sonofuse as sf
from benchmarks.pairs import load_pair
from sonofuse.core.labels import Segment
from sonofuse.io.images import read_labels


def save(path, pixels, **elements):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.update({"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Test", "PatientID": "7"})
    dataset.update({"StudyInstanceUID": "2.25.1", "SeriesNumber": 2, "StudyDate": "20200101"} | elements)
    dataset.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 8 * pixels.itemsize)
    dataset.save_as(path, enforce_file_format=True)
    return path


@pytest.fixture(scope="module")
def case(data, tmp_path_factory):
    pair, folder = load_pair("ct1"), tmp_path_factory.mktemp("ct")
    grid, series = pair.scan.grid, {"SeriesInstanceUID": "2.25.2", "FrameOfReferenceUID": "2.25.3"}
    for z, plane in enumerate(pair.scan.volume.astype(np.int16)):
        save(
            folder / f"{z}.dcm",
            plane,
            SOPClassUID=uid.CTImageStorage,
            Modality="CT",
            ImagePositionPatient=grid.to_points([0, 0, z]).round(4).tolist(),
            ImageOrientationPatient=grid.direction[:, :2].T.ravel().tolist(),
            PixelSpacing=[1.5, 1.5],
            SliceThickness=1.5,
            **series,
        )
    return pair, folder, sf.register(pair.echo, folder)


def errors_in(path):
    if not shutil.which("dciodvfy") and not os.environ.get("CI"):
        pytest.skip("needs dicom3tools")
    said = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
    return [line for line in said.splitlines() if line.startswith("Error")]


def test_the_echo_and_its_transform_are_filed_under_the_scan(case, tmp_path):
    pair, scan, fusion = case
    out = sf.export(fusion, pair.echo, scan, out=tmp_path / "out")
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(out / "echo")))
    ours = fusion.echo_in_scan
    assert np.abs(sf.read(theirs).grid.corners - ours.grid.corners).max() < 0.01
    np.testing.assert_array_equal(sitk.GetArrayFromImage(theirs), ours.volume)
    first, registration = (pydicom.dcmread(out / name) for name in ("echo/0001.dcm", "registration.dcm"))
    for dataset in first, registration:
        assert (dataset.PatientName, dataset.StudyInstanceUID, dataset.FrameOfReferenceUID) == (
            "Müller^Test",
            "2.25.1",
            "2.25.3",
        )
    matrix = registration.RegistrationSequence[1].MatrixRegistrationSequence[0].MatrixSequence[0]
    np.testing.assert_allclose(
        np.reshape(matrix.FrameOfReferenceTransformationMatrix, (4, 4)), fusion.rigid.matrix, atol=1e-6
    )
    assert errors_in(out / "echo/0001.dcm") == errors_in(out / "registration.dcm") == []


@pytest.mark.parametrize("side", ["echo", "scan"])
def test_labels_go_out_as_a_seg_and_come_back(side, case, tmp_path):
    pair, scan, fusion = case
    grid, points = getattr(fusion, f"{side}_grid"), getattr(pair, f"{side}_points")
    radii = np.linalg.norm(grid.points() - points.mean(axis=0), axis=1).reshape(grid.shape)
    names = {3: Segment("core", "#d55e00"), 9: Segment("shell")}
    labels = sf.Image(np.select([radii < 8, radii < 14], [3, 9]).astype(np.uint8), grid, segments=names)
    out = sf.export(fusion, pair.echo, scan, out=tmp_path / "out", labels=labels)
    again, centre = sf.read(out / "labels.dcm"), grid.points(labels.volume == 3).mean(axis=0)
    assert list(again.segments.values()) == list(names.values())
    expected = fusion.echo_to_scan(centre) if side == "echo" else centre
    assert np.abs(again.grid.points(again.volume == 1).mean(axis=0) - expected).max() < (
        0.2 if side == "echo" else 0.01
    )
    assert errors_in(out / "labels.dcm") == []


@pytest.mark.parametrize("study", ["cine_mr_dicom", "sunnybrook_cine"])
def test_real_anonymised_studies_take_an_export(study, data, tmp_path):
    echo, scan = sf.read(data / "pairs/mr101/echo.nii.gz"), data / "formats" / study
    labels = sf.segment(scan, phase=0).labels
    out = sf.export(
        sf.register(echo, scan, rigid=True), echo, scan, out=tmp_path / "out", labels=labels, force=True
    )
    again = read_labels(out / "labels.dcm", labels.grid)
    np.testing.assert_array_equal(again.volume == 3, labels.volume == 3)
    # Sunnybrook's own UIDs are invalid, and must be copied as they are.
    errors = [
        line for name in ("echo/0001.dcm", "registration.dcm", "labels.dcm") for line in errors_in(out / name)
    ]
    assert all("113543" in line or "invalid data values" in line for line in errors)


def test_other_images_and_other_patients_are_refused(case, tmp_path):
    pair, scan, fusion = case
    with pytest.raises(sf.InputError, match="not the echo that was registered"):
        sf.export(fusion, replace(pair.echo, volume=pair.echo.volume // 2), scan, out=tmp_path / "out")
    kind = {"SOPClassUID": uid.UltrasoundMultiFrameImageStorage, "Modality": "US"}
    for other in {"PatientID": "8"}, {"PatientName": "Meier^Test"}:
        with pytest.raises(sf.InputError, match="another patient"):
            sf.export(
                fusion,
                save(tmp_path / "us.dcm", pair.echo.volume, **kind, **other),
                scan,
                out=tmp_path / "out",
            )
    assert not (tmp_path / "out").exists()
    sf.export(
        fusion,
        save(tmp_path / "us.dcm", pair.echo.volume, **kind, PatientName="TEST^MÜLLER^X"),
        scan,
        out=tmp_path / "out",
    )


def test_apply_takes_a_grid_a_resolution_and_the_rigid_part(case, data):
    pair, scan, fusion = case
    blood = sf.read(data / "pairs/ct1/echo_labels.nii.gz")
    scaled = replace(blood, volume=(blood.volume > 0) * np.float32(2.99995), segments={3: Segment("blood")})
    fine = fusion.apply(scaled, to="scan", resolution=1, rigid=True)
    assert (
        fine.grid.spacing == (1, 1, 1)
        and set(np.unique(fine.volume)) == {0, 3}
        and fine.segments == scaled.segments
    )
    assert (fine.volume > 0).sum() == pytest.approx(
        (blood.volume > 0).sum() * blood.grid.step.prod(), rel=0.01
    )
    assert set(np.unique(fusion.apply(replace(scaled, segments={}), to="scan", like=fine).volume)) == {0, 3}
    far = sf.Image(np.zeros((9, 9, 9)), sf.Grid((9, 9, 9), (60, 60, 60), pair.echo.grid.centre - 240))
    assert fusion.apply(scan, to="echo", like=far).volume[0, 0, 0] < -900
