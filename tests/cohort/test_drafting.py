import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file

import sonofuse as sf
from sonofuse.cohort.manifest import read_manifest


def write_series(folder, number, slices):
    dataset = pydicom.dcmread(get_testdata_file("CT_small.dcm", download=False))
    dataset.SeriesNumber, dataset.SeriesInstanceUID = number, pydicom.uid.generate_uid()
    folder.mkdir(parents=True)
    for z in range(slices):
        dataset.SOPInstanceUID, dataset.ImagePositionPatient = pydicom.uid.generate_uid(), [0, 0, 2 * z]
        dataset.save_as(folder / f"IM{z}")


@pytest.mark.parametrize(
    ("files", "rows"),
    [
        ("a/echo a/ct a/ct_seg b/us b/MRI c/tte", ["a/echo a/ct ct", "b/us b/MRI mr", "c/tte  "]),
        ("p1_echo p1_mr p10_3DEcho p10_ct p2_ct", ["p10_3DEcho p10_ct ct", "p1_echo p1_mr mr"]),
        ("echo/p1 echo/p2 ct/p2 labels/p2", ["echo/p1  ", "echo/p2 ct/p2 ct"]),
        ("echo_apical scan_contrast", ["echo_apical scan_contrast "]),
        ("raw/a/echo raw/b/echo raw/b/ct raw/c/ct", ["raw/a/echo  ", "raw/b/echo raw/b/ct ct"]),
        ("a/echo_1 a/echo_2 a/mr", ["a/echo_1 a/mr mr", "a/echo_2 a/mr mr"]),
        ("jones/echo smith/ct", ["jones/echo  "]),
    ],
)
def test_echoes_are_paired_with_their_own_scans(files, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in files.split():
        sf.write(np.ones((3, 3, 3)), tmp_path / f"{name}.nii.gz")
    drafted = sf.info(tmp_path).manifest
    assert [f"{r['echo']} {r['scan']} {r['modality']}".replace(".nii.gz", "") for r in drafted] == rows
    assert [row["case"] for row in drafted] == [f"case00{number + 1}" for number in range(len(rows))]


def test_a_draft_chooses_a_dicom_series_and_is_a_manifest(tmp_path):
    sf.write(np.ones((3, 3, 3)), tmp_path / "study/Jane Doe/echo.nrrd")
    write_series(tmp_path / "study/Jane Doe/A", 2, 4)
    write_series(tmp_path / "study/Jane Doe/B", 7, 6)
    described = sf.info(tmp_path / "study", out=(manifest := tmp_path / "lists/cases.csv"))
    assert "case001,../study/Jane Doe/echo.nrrd,../study/Jane Doe,ct,7," in repr(described)
    (case,), others = read_manifest(manifest, tmp_path)
    assert sf.read(case.options["scan"], series=case.options["series"]).grid.size[2] == 6
    assert list(others) == ["note"]
    with pytest.raises(sf.InputError, match="may hold your edits"):
        sf.info(tmp_path / "study", out=manifest)
    with pytest.raises(sf.InputError, match="No echo"):
        sf.info(tmp_path / "study/Jane Doe/A", out=tmp_path / "other.csv")


def test_cases_in_a_wrapping_folder_keep_their_own_dicom_scans(tmp_path):
    for case, slices in ("a", 3), ("b", 5):
        sf.write(np.ones((3, 3, 3)), tmp_path / f"raw/{case}/echo.nii")
        write_series(tmp_path / f"raw/{case}/S1", 1, slices)
    rows = sf.info(tmp_path, out=tmp_path / "m.csv").manifest
    assert [(row["echo"], row["scan"]) for row in rows] == [
        ("raw/a/echo.nii", "raw/a"),
        ("raw/b/echo.nii", "raw/b"),
    ]
