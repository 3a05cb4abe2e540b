"""Folders as scanners, archives and other tools leave them."""

import json
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

import sonofuse as sf
from sonofuse.core.labels import Segment
from sonofuse.io.transforms import read_transform

GRID = sf.Grid((6, 5, 8), (1, 1, 3))
VOLUME = np.arange(240, dtype=np.int16).reshape(GRID.shape)


def test_a_cine_whose_every_file_has_its_own_frame_of_reference(data):
    image = sf.read(data / "formats/sunnybrook_cine")
    assert (image.grid.size[2], image.frames) == (11, 2) and image.times[1] > image.times[0] + 300


def test_two_passes_are_two_images_and_slabs_are_one(dicom_slices, tmp_path):
    (passes := tmp_path / "passes").mkdir()
    dicom_slices(passes, VOLUME, GRID, AcquisitionNumber=1)
    dicom_slices(passes, VOLUME + 1, sf.Grid(GRID.size, GRID.spacing, (0, 0, 1.5)), AcquisitionNumber=2)
    with pytest.raises(sf.InputError, match="several images"):
        sf.read(passes)
    np.testing.assert_array_equal(sf.read(passes, series="1.2").volume, VOLUME + 1)
    for number, (only, kind) in enumerate([(range(4), ["ADD"]), (range(4, 8), [])]):
        tags = {"AcquisitionNumber": number, "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", *kind]}
        dicom_slices(tmp_path / "slabs", VOLUME, GRID, only, **tags)
    np.testing.assert_array_equal(sf.read(tmp_path / "slabs").volume, VOLUME)


def test_of_a_partial_repeat_the_later_take_is_kept(dicom_slices, tmp_path):
    dicom_slices(tmp_path, VOLUME, GRID, ContentTime="100000")
    image = sf.read(dicom_slices(tmp_path, -VOLUME, GRID, range(2, 8), ContentTime="100100"))
    np.testing.assert_array_equal(image.volume, np.concatenate([VOLUME[:2], -VOLUME[2:]]))
    assert "twice" in image.notes[0]


def test_siemens_phases_beside_a_spectrum(dicom_slices, dicom, tmp_path):
    for share in 70, 30:
        dicom_slices(tmp_path, VOLUME + share, GRID, ScanOptions=["A4DS", f"TP{share}PC0696"])

    def as_spectrum(dataset):
        del dataset.BitsAllocated, dataset.PixelData

    dicom(
        tmp_path / "s.dcm", VOLUME[0], SOPClassUID=uid.MRSpectroscopyStorage, Modality="MR", edit=as_spectrum
    )
    np.testing.assert_array_equal(sf.read(tmp_path, phase="70%").volume, VOLUME + 70)


def test_an_enhanced_files_contrasts_are_series(dicom, tmp_path):
    def item(**elements):
        (dataset := pydicom.Dataset()).update(elements)
        return [dataset]

    groups = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, 3 * z]),
            PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
            PixelMeasuresSequence=item(PixelSpacing=[1, 1]),
            MREchoSequence=item(EffectiveEchoTime=time),
        )[0]
        for z in range(4)
        for time in (2.0, 5.0)
    ]
    path = dicom(tmp_path / "a.dcm", VOLUME, Modality="MR", PerFrameFunctionalGroupsSequence=groups)
    np.testing.assert_array_equal(sf.read(path, series="1.2").volume, VOLUME[1::2])
    with pytest.raises(sf.InputError, match="no such series"):
        sf.read(path, series=7)


def test_slices_with_no_pixel_spacing_keep_their_distance(dicom_slices, tmp_path):
    dicom_slices(tmp_path, VOLUME, GRID, PixelSpacing=None)
    assert sf.read(tmp_path).grid.spacing is None and sf.read(tmp_path, spacing=0.5).grid.spacing == (
        0.5,
        0.5,
        3,
    )
    np.testing.assert_array_equal(sf.read(tmp_path).volume, VOLUME)


def test_a_zipped_study_and_a_dicomdir_take_a_series(dicom_slices, tmp_path):
    for number in 1, 2:
        dicom_slices(
            tmp_path / f"study/{number}",
            VOLUME * number,
            GRID,
            SeriesNumber=number,
            SeriesInstanceUID=f"1.{number}",
        )
    archive = shutil.make_archive(tmp_path / "a", "zip", tmp_path, "study")
    shutil.copy(next((tmp_path / "study/1").iterdir()), tmp_path / "study/DICOMDIR")
    for source in archive, tmp_path / "study/DICOMDIR":
        np.testing.assert_array_equal(sf.read(source, series=2).volume, 2 * VOLUME)
    with pytest.raises(sf.InputError, match=r"a\.zip holds several images"):
        sf.read(archive)


@pytest.mark.parametrize("suffix", ["nii.gz", "seg.nrrd", "mha"])
def test_a_folder_of_masks_keeps_its_names(suffix, tmp_path):
    (masks := tmp_path / "masks").mkdir()
    for name, mask in {"aorta": VOLUME < 0, "heart": VOLUME < 100, "vorhöfe": VOLUME < 20}.items():
        sf.write(sf.Image(mask, GRID), masks / f"{name}.nii.gz")
    sf.convert(masks, out := tmp_path / f"a.{suffix}")
    labels = sf.read(out)
    np.testing.assert_array_equal(labels.volume, 2 * (VOLUME < 100) + (VOLUME < 20))
    assert [labels.segments[label].name for label in (2, 3)] == ["heart", "vorhöfe"]


def test_slicers_names_and_colours_survive_a_round_trip(data, tmp_path):
    path = data / "formats/slicer/Segmentation.seg.nrrd"
    sf.convert(
        sf.convert(path, tmp_path / "a.nii.gz") and tmp_path / "a.nii.gz", out := tmp_path / "b.seg.nrrd"
    )
    theirs, ours = sitk.ReadImage(path), sitk.ReadImage(out)
    assert ours.GetMetaData("Segment2_Name") == theirs.GetMetaData("Segment2_Name")
    colours = [np.array(image.GetMetaData("Segment2_Color").split(), float) for image in (ours, theirs)]
    np.testing.assert_allclose(*colours, atol=0.003)
    assert isinstance(sf.read(out).segments[1], Segment)


def test_unplaced_points_are_left_out_and_a_curve_stays_one(tmp_path):
    rows = [f"{i},{i},2,3,0,0,0,1,1,1,0,P{i},,,{status}" for i, status in enumerate((2, 0, 2))]
    (tmp_path / "a.fcsv").write_text("\n".join(["# CoordinateSystem = LPS", *rows]))
    (tmp_path / "a.csv").write_text("label,l,p,s,defined\nP0,0,2,3,1\nP1,0,0,0,0.0\nP2,2,2,3,1\n")
    assert sf.read(tmp_path / "a.fcsv").names == sf.read(tmp_path / "a.csv").names == ("P0", "P2")
    markups = [
        {"type": kind, "controlPoints": [{"position": [1, 2, 3]}] * n}
        for kind, n in (("ClosedCurve", 3), ("Line", 2))
    ]
    (tmp_path / "a.mrk.json").write_text(json.dumps({"markups": markups}))
    sf.convert(tmp_path / "a.mrk.json", tmp_path / "b.mrk.json")
    written = json.loads((tmp_path / "b.mrk.json").read_text())["markups"]
    assert [(one["type"], len(one["controlPoints"])) for one in written] == [("ClosedCurve", 3), ("Line", 2)]


def test_itk_snaps_transform(tmp_path):
    lines = "Transform: MatrixOffsetTransformBase_double_3_3\nParameters: 0 -1 0 1 0 0 0 0 1 5 6 7"
    (tmp_path / "a.txt").write_text(
        f"#Insight Transform File V1.0\n#Transform 0\n{lines}\nFixedParameters: 0 0 0\n"
    )
    np.testing.assert_allclose(read_transform(tmp_path / "a.txt")([1, 2, 3]), [3, 7, 10])


def test_what_is_not_read_is_named_with_a_way_forward(dicom, tmp_path):
    (tmp_path / "a.mat").write_bytes(b"MATLAB 5.0 MAT-file")
    (tmp_path / "a.txt").write_text('(Transform "EulerTransform")\n(TransformParameters 0 0 0 0 0 0)\n')
    contours = dicom(tmp_path / "a.dcm", VOLUME[0], Modality="RTSTRUCT")
    for read, path, word in (
        (sf.read, tmp_path / "a.mat", "loadmat"),
        (sf.read, contours, "RTSTRUCT.*label map"),
        (read_transform, tmp_path / "a.txt", "elastix"),
    ):
        with pytest.raises(sf.InputError, match=word):
            read(path)
