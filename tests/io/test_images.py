import gzip
from dataclasses import replace

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk

import sonofuse as sf
from sonofuse.core.grid import Grid
from sonofuse.core.transforms import random_rotation
from sonofuse.io.images import read_labels, require_contrast

RAS = np.diag([-1.0, -1, 1, 1])


def nrrd(path, header, data=b""):
    path.write_bytes(b"NRRD0004\n" + header.encode() + b"\n\n" + data)
    return path


@pytest.mark.parametrize(
    "name",
    [
        "echo3d/TTE.mhd",
        "echo3d/TEE_aortic_4d.nii.gz",
        "acdc/test/patient101_ED.nii.gz",
        "ct/ct.nii.gz",
        "resect/Case24-T1.nii.gz",
        "rf/MouseLiverRF.mha",
        "camus/native/patient0001_4CH_ED.nii.gz",
        "formats/slicer/Segmentation.seg.nrrd",
    ],
)
def test_real_files_read_as_in_itk(data, name):
    ours, theirs = sf.read(data / name), sf.read(sitk.ReadImage(data / name))
    assert ours.grid.matches(theirs.grid) and ours.frames == theirs.frames
    np.testing.assert_array_equal(ours.frame(ours.frames - 1).volume, theirs.frame(ours.frames - 1).volume)
    if "nii" in name:
        in_memory = sf.read(nibabel.load(data / name))
        assert in_memory.grid.matches(theirs.grid)
        np.testing.assert_array_equal(
            in_memory.frame(ours.frames - 1).volume, ours.frame(ours.frames - 1).volume
        )


@pytest.mark.parametrize("qform", [0, 1, 2])
@pytest.mark.parametrize("sform", [0, 1, 2, 4])
def test_nifti_chooses_between_qform_and_sform_as_itk_does(qform, sform, tmp_path, oblique, rng):
    image = nibabel.Nifti1Image(rng.random(oblique.size), None)
    image.set_qform(replace(oblique, direction=-random_rotation(rng), origin=np.ones(3)).affine, qform)
    image.set_sform(oblique.affine, sform)
    image.to_filename(path := tmp_path / "a.nii")
    assert sf.read(path).grid.matches(sf.read(sitk.ReadImage(path)).grid)


def test_written_qform_and_sform_agree_for_any_pose(tmp_path, oblique, rng):
    for direction in [np.eye(3), np.diag([1.0, -1, -1]), *(s * random_rotation(rng) for s in (1, -1) * 5)]:
        grid = replace(oblique, direction=direction)
        sf.write(sf.Image(np.zeros(grid.shape, bool), grid), path := tmp_path / "a.nii")
        header = nibabel.load(path).header
        np.testing.assert_allclose(
            [header.get_qform(), header.get_sform()], [RAS @ grid.affine] * 2, atol=1e-4
        )


def test_sheared_nifti_keeps_every_voxel_in_place(tmp_path, oblique, rng):
    affine = oblique.affine
    affine[0, 2] += 0.02
    nibabel.Nifti1Image(rng.random(oblique.size), RAS @ affine).to_filename(path := tmp_path / "a.nii.gz")
    sf.convert(path, again := tmp_path / "b.nii.gz")
    for file in path, again:
        np.testing.assert_allclose(sf.read(file).grid.affine, affine, atol=1e-4)
    assert sitk.ReadImage(again).GetSize() == oblique.size


def test_a_tilted_gantry_lies_right_in_itk(tmp_path):
    tilt = np.radians(15)
    grid = Grid((20, 20, 12), (1, 1, 3), direction=[[1, 0, 0], [0, np.cos(tilt), 0], [0, np.sin(tilt), 1]])
    ramp = sf.Image((grid.points() @ (1, 2, 3) + 0.5).reshape(grid.shape), grid)
    assert "square grid" in sf.convert(ramp, path := tmp_path / "a.nii.gz").notes[-1]
    for point in grid.to_points([(3, 3, 1), (16, 16, 10)]):
        assert sitk.ReadImage(path).EvaluateAtPhysicalPoint(point) == pytest.approx(
            point @ (1, 2, 3) + 0.5, abs=0.01
        )


def test_nifti_scaling_units_and_several_gzip_members(tmp_path, rng):
    values = rng.normal(size=(5, 6, 7)) * 100
    image = nibabel.Nifti1Image(values, np.diag([0.001, 0.002, 0.003, 1]), dtype=np.int16)
    image.header.set_xyzt_units("meter")
    content = image.to_bytes()
    (path := tmp_path / "a.nii.gz").write_bytes(gzip.compress(content[:500]) + gzip.compress(content[500:]))
    np.testing.assert_allclose(sf.read(path).volume, values.T, atol=0.01)
    assert sf.read(path).grid.spacing == pytest.approx((1, 2, 3))


def test_gzip_is_checked_and_does_not_depend_on_threads(tmp_path, rng, monkeypatch):
    volume, written = rng.random((20, 200, 300), np.float32), []
    for threads in "1", "3":
        monkeypatch.setenv("SONOFUSE_THREADS", threads)
        sf.write(volume, path := tmp_path / "a.nii.gz")
        written.append(path.read_bytes())
    assert written[0] == written[1] and gzip.decompress(written[0])[352:] == volume.tobytes()
    path.write_bytes(written[0][:-8] + bytes(4) + written[0][-4:])
    with pytest.raises(sf.InputError, match="damaged"):
        sf.read(path)


@pytest.mark.parametrize("list_first", [True, False])
@pytest.mark.parametrize("space", ["right-anterior-superior", "left-posterior-superior"])
def test_both_layouts_of_a_slicer_sequence(list_first, space, tmp_path, rng):
    frames = rng.integers(0, 255, (3, 4, 5, 6), np.uint8)
    order = slice(None, None, 1 if list_first else -1)
    header = "\n".join(
        [
            f"type: unsigned char\ndimension: 4\nspace: {space}\nencoding: gzip\nspace origin: (1,2,3)",
            "sizes: " + " ".join(["3", "6 5 4"][order]),
            "kinds: " + " ".join(["list", "domain domain domain"][order]),
            "space directions: " + " ".join(["none", "(0,2,0) (1,0,0) (0,0,3)"][order]),
        ]
    )
    stored = np.moveaxis(frames, 0, -1) if list_first else frames
    image = sf.read(path := nrrd(tmp_path / "a.seq.nrrd", header, gzip.compress(stored.tobytes())))
    np.testing.assert_array_equal([image.frame(i).volume for i in range(image.frames)], frames)
    np.testing.assert_allclose(
        image.grid.to_points([1, 2, 3]), sitk.ReadImage(path).TransformIndexToPhysicalPoint((1, 2, 3))
    )
    np.testing.assert_array_equal(sf.read(path, phase=2).volume, frames[2])


def test_text_nrrd(tmp_path):
    path = nrrd(tmp_path / "a.nrrd", "type: short\ndimension: 2\nsizes: 2 2\nencoding: ascii", b"1 2 3 4\n")
    assert sf.read(path).array.tolist() == [[1, 2], [3, 4]]


def test_overlapping_segments_each_get_a_label(data):
    path = data / "formats/slicer/SegmentationOverlapping.seg.nrrd"
    layers, labels = sitk.GetArrayFromImage(sitk.ReadImage(path)), read_labels(path)
    np.testing.assert_array_equal(labels.volume, np.where(layers[..., 1], 8, layers[..., 0]))
    assert labels.frames == 1 and "overlap" in labels.notes[0]


def test_a_mask_on_another_grid_is_resampled(data):
    ct, heart = (sitk.ReadImage(data / f"ct/{name}.nii.gz") for name in ("ct", "heart"))
    expected = sitk.Resample(heart, ct, interpolator=sitk.sitkNearestNeighbor)
    labels = read_labels(data / "ct/heart.nii.gz", sf.read(ct).grid)
    np.testing.assert_array_equal(labels.volume, sitk.GetArrayFromImage(expected))


def test_labels_that_cannot_be_meant_are_refused(oblique):
    ones = sf.Image(np.ones(oblique.shape, np.uint8), oblique)
    with pytest.raises(sf.InputError, match="different places"):
        read_labels(ones, replace(oblique, origin=np.full(3, 500)))
    with pytest.raises(sf.InputError, match="fractions"):
        read_labels(np.full((4, 4), 0.5))
    with pytest.raises(sf.InputError, match="same size"):
        read_labels(np.ones((4, 4)), oblique)


def test_labels_in_a_palette_or_in_colours(tmp_path):
    labels = np.array([[0, 1], [2, 2]], np.uint8)
    picture = PIL.Image.fromarray(labels)
    picture.putpalette([0, 0, 0, 0, 255, 0, 255, 0, 0])
    for mode in "P", "RGB":
        picture.convert(mode).save(tmp_path / "a.png")
        np.testing.assert_array_equal(read_labels(tmp_path / "a.png").array, labels)


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0.8, 0.55)])
def test_doppler_is_left_out_but_a_tint_is_not(tint, tmp_path, rng):
    grey = rng.integers(0, 255, (60, 60))
    colours = (grey[..., None] * tint).astype(np.uint8)
    colours[:10, :10], colours[:10, 10:20] = (220, 20, 20), (20, 60, 230)
    PIL.Image.fromarray(colours).save(tmp_path / "a.png")
    image = sf.read(tmp_path / "a.png")
    assert not image.field_of_view[0, :10, :20].any() and image.field_of_view[0, 10:].all()
    assert np.corrcoef(image.array[10:].ravel(), grey[10:].ravel())[0, 1] > 0.999


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_pictures_keep_a_true_spacing_and_16_bits(suffix, tmp_path, rng):
    image = sf.read(rng.integers(0, 60000, (5, 6), np.uint16), spacing=(0.3, 0.4))
    sf.write(image, path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(sf.read(path).volume, image.volume)
    assert sf.read(path).grid.spacing == pytest.approx((0.3, 0.4, 1))


@pytest.mark.parametrize(("name", "why"), [("a.png", "volume"), ("a.gipl", "geometry"), ("a.xyz", "name")])
def test_a_format_that_would_lose_something_is_refused(name, why, tmp_path, oblique):
    with pytest.raises(sf.InputError, match=why):
        sf.write(sf.Image(np.ones(oblique.shape, np.uint8), oblique), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_nan_is_outside_the_field_of_view():
    image = sf.read(np.array([[np.nan, 2], [np.inf, 3]], ">f4"))
    assert image.array.tolist() == [[0, 2], [0, 3]] and image.volume.dtype == np.float32
    assert image.field_of_view.tolist() == [[[False, True], [False, True]]] and "NaN" in image.notes[0]
    with pytest.raises(sf.InputError, match="every voxel is NaN"):
        sf.read(np.full((3, 3), np.nan))
    with pytest.raises(sf.InputError, match="constant"):
        require_contrast(sf.read(np.array([[np.nan, 2], [2, 2]])))


def test_missing_empty_and_unknown_files_are_told_apart(tmp_path):
    (tmp_path / "empty.nii").touch()
    (tmp_path / "notes.doc").write_text("no image")
    (tmp_path / "text.nii").write_text("no image")
    causes = {
        "gone.nii": "not exist",
        "empty.nii": "empty",
        "notes.doc": "known image format",
        "text.nii": "damaged",
        "bare": "no DICOM",
    }
    (tmp_path / "bare").mkdir()
    for name, cause in causes.items():
        with pytest.raises(sf.InputError, match=cause):
            sf.read(tmp_path / name)
    with pytest.raises(sf.InputError, match="no voxels"):
        sf.read(np.zeros((0, 4)))


@pytest.mark.parametrize("sizes", ["30000 30000 30000 1", "8 8 8 30000"])
def test_limits_are_checked_from_the_header(sizes, tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape(list(map(int, sizes.split())))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    (tmp_path / "a.mha").write_text(
        f"NDims = 4\nDimSize = {sizes}\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    )
    nrrd(tmp_path / "a.nrrd", f"type: uchar\ndimension: 4\nsizes: {sizes}\nencoding: raw")
    for path in tmp_path.iterdir():
        with pytest.raises(sf.InputError, match="over the limit"):
            sf.read(path)


def test_spacing_is_given_or_unknown():
    flat = np.eye(4)
    assert sf.read(flat).grid.spacing is None
    for spacing, expected in (0.5, (0.5, 0.5, 1)), ("0.5x2", (0.5, 2, 1)), ([1, 2, 3], (1, 2, 3)):
        assert sf.read(sf.read(flat), spacing=spacing).grid.spacing == expected
    for spacing in 0, -1, "0,5", "wide", float("nan"), (1, 2, 3, 4):
        with pytest.raises(sf.InputError, match="positive number"):
            sf.read(flat, spacing=spacing)


def test_a_sequence_notices_that_its_file_changed(tmp_path):
    still = sf.Image(np.zeros((2, 2, 2)), Grid((2, 2, 2)))
    sf.write(replace(still, frames=2, load_frame=lambda _: still), path := tmp_path / "a.nii")
    image = sf.read(path)
    sf.write(still, path)
    with pytest.raises(sf.InputError, match="changed"):
        image.frame(1)
