"""Whether planes are slices or frames, and the frames' times."""

from dataclasses import replace

import cv2
import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
from pydicom import uid
from pydicom.encaps import encapsulate

import sonofuse as sf

ULTRASOUND = {"SOPClassUID": uid.UltrasoundMultiFrameImageStorage, "Modality": "US"}


@pytest.fixture(scope="module")
def clip(data):
    path = data / "camus/native/patient0001_4CH_half_sequence.nii.gz"
    return sitk.GetArrayFromImage(sitk.ReadImage(path))[:12, :384:2, :544:2].astype(np.uint8)


@pytest.fixture(scope="module")
def volume(data):
    return sf.read(data / "echo3d/TTE.mhd").volume[10:190:4, ::2, ::2]


def planes(image):
    return np.concatenate([image.frame(index).volume for index in range(image.frames)])


def test_a_real_clip_is_time_and_its_labels_follow(data):
    path = data / "camus/native/patient0001_4CH_half_sequence.nii.gz"
    clip = sf.read(path)
    assert (clip.grid.ndim, clip.frames) == (2, 20) and "--third-axis" in clip.notes[0]
    assert clip.grid.spacing[:2] == pytest.approx((0.308, 0.308))
    for options in {"third_axis": "space"}, {"spacing": (1, 1, 2)}:
        assert sf.read(path, **options).shape == sf.read(clip, **options).shape == (20, 389, 549)
    rows = sf.region_statistics(path, str(path).replace(".nii", "_gt.nii"), dynamic_range=60)
    assert {row["label"] for row in rows} == {1, 2, 3}


def test_real_volumes_stay_volumes_without_a_word(data):
    names = (
        "echo3d/TTE.mhd",
        "ct/ct.nii.gz",
        "resect/Case24-US-before.nii.gz",
        "acdc/train/patient002_ED.nii.gz",
    )
    assert all((image := sf.read(data / name)).frames == 1 and not image.notes for name in names)


@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd", "mha"])
def test_our_own_files_say_which_it_is(suffix, clip, tmp_path):
    sf.write(sf.Image.from_array(clip, 1), path := tmp_path / f"a.{suffix}")
    assert sf.read(path).frames == 1 and sf.read(path, third_axis="time").frames == 12


@pytest.mark.parametrize("suffix", ["nii", "nrrd", "mha"])
@pytest.mark.parametrize("times", [(0, 20, 40, 60), (5, 21.5, 60, 61)])
def test_frame_times_survive_every_conversion(suffix, times, tmp_path):
    image = replace(sf.Image.from_array(np.ones((4, 3, 5, 6), np.uint8), 1), times=times)
    sf.write(image, tmp_path / f"a.{suffix}")
    sf.convert(tmp_path / f"a.{suffix}", tmp_path / "b.nii.gz")
    assert sf.read(tmp_path / "b.nii.gz").times == times
    assert nibabel.load(tmp_path / "b.nii.gz").header.get_zooms()[3] == pytest.approx(
        np.diff(times).mean() / 1000
    )


@pytest.mark.parametrize(
    ("tags", "frames", "distance"),
    [
        ({"FrameIncrementPointer": 0x00181063, "FrameTime": 25}, 45, 1),
        ({"FrameIncrementPointer": 0x00180088, "SpacingBetweenSlices": 3}, 1, 3),
        ({"FrameIncrementPointer": 0x00182005, "SliceLocationVector": list(range(0, 90, 2))}, 1, 2),
        ({"ManufacturerModelName": "Artemis", "PixelAspectRatio": [500, 500]}, 1, 0.5),
        ({}, 1, None),
    ],
)
def test_multi_frame_ultrasound(tags, frames, distance, volume, dicom, tmp_path):
    image = sf.read(dicom(tmp_path / "a.dcm", volume, PixelSpacing=[0.5, 0.5], **ULTRASOUND, **tags))
    assert image.frames == frames and image.grid.spacing == (distance and (0.5, 0.5, distance))
    assert image.times[:2] == ((0, 25) if frames > 1 else ()) and bool(image.notes) == (not tags)
    np.testing.assert_array_equal(planes(image), volume)


@pytest.mark.parametrize(
    ("fields", "frames", "spacing"),
    [
        ("ElementSpacing = 0.5 0.5 0.7", 1, (0.5, 0.5, 0.7)),
        ("ElementSpacing = 0.5 0.5 1", 3, (0.5, 0.5, 1)),
        ("ElementSpacing = 1 1 1\nSeq_Frame0000_ProbeToTrackerTransform = 1", 3, None),
    ],
)
def test_plus_files(fields, frames, spacing, tmp_path):
    header = f"ObjectType = Image\nNDims = 3\nDimSize = 5 4 3\nKinds = domain domain list\n{fields}\n"
    (tmp_path / "a.mha").write_bytes(
        f"{header}ElementType = MET_UCHAR\nElementDataFile = LOCAL\n".encode() + bytes(60)
    )
    image = sf.read(tmp_path / "a.mha")
    assert (image.frames, image.grid.spacing) == (frames, spacing)


def test_imagej_stacks(tmp_path, rng):
    voxels, stated = (
        rng.integers(0, 255, (2, 5, 6, 7), np.uint8),
        {"unit": "mm", "spacing": 3, "finterval": 0.04},
    )
    tifffile.imwrite(
        tmp_path / "a.tif", voxels, imagej=True, resolution=(2, 4), metadata={"axes": "TZYX"} | stated
    )
    image = sf.read(tmp_path / "a.tif")
    assert (image.grid.spacing, image.times) == ((0.5, 0.25, 3), (0, 40))
    np.testing.assert_array_equal(image.frame(1).volume, voxels[1])
    tifffile.imwrite(tmp_path / "b.tif", voxels[0], imagej=True, metadata={"axes": "TYX"})
    assert sf.read(tmp_path / "b.tif").frames == 5


def test_numbered_pictures_and_npy(clip, tmp_path):
    np.save(tmp_path / "a.npy", clip)
    for index, frame in enumerate(clip, 1):
        PIL.Image.fromarray(frame).save(tmp_path / f"view2_{index}.png")
    for image in sf.read(tmp_path), sf.read(tmp_path / "a.npy"):
        assert image.frames == 12
        np.testing.assert_array_equal(planes(image), clip)
    with pytest.raises(sf.InputError, match="is an input"):
        sf.convert(tmp_path, tmp_path / "view2_1.png", phase=3)
    PIL.Image.fromarray(clip[0]).save(tmp_path / "other.png")
    with pytest.raises(sf.InputError, match="not one numbered series"):
        sf.read(tmp_path)


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "MJPG"), ("a.mp4", "mp4v")])
def test_videos_alone_and_inside_dicom(name, codec, clip, dicom, tmp_path, capfd):
    video = cv2.VideoWriter(
        str(path := tmp_path / name), cv2.VideoWriter_fourcc(*codec), 50, clip.shape[:0:-1]
    )
    for frame in clip:
        video.write(np.dstack([frame] * 3))
    video.release()

    def hold(dataset):
        dataset.PixelData, dataset.file_meta.TransferSyntaxUID = (
            encapsulate([path.read_bytes()]),
            uid.MPEG4HP41,
        )
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True

    for image in (
        sf.read(path),
        sf.read(dicom(tmp_path / "a.dcm", clip, edit=hold, FrameTime=20, **ULTRASOUND)),
    ):
        assert image.times == tuple(range(0, 240, 20))
        assert all(np.abs(image.frame(i).array.astype(int) - clip[i]).mean() < 4 for i in (11, 2, 3))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(sf.InputError, match=r"cut short|damaged"):
        sf.read(path)


def test_a_playlist_is_not_followed(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "other.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 50, (32, 32))
    video.write(np.zeros((32, 32, 3), np.uint8))
    video.release()
    (tmp_path / "a.mkv").write_text("ffconcat version 1.0\nfile other.avi\n")
    with pytest.raises(sf.InputError, match="cannot be decoded"):
        sf.read(tmp_path / "a.mkv")
