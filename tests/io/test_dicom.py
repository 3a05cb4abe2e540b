import io
import shutil
import struct
from dataclasses import replace

import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate

import sonofuse as sf
from sonofuse.core.grid import Grid

ULTRASOUND = {"Modality": "US", "SOPClassUID": uid.UltrasoundMultiFrameImageStorage}
BOTH_VRS = pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])


def item(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return [dataset]


def region(delta, width, kind=1):
    ends = {
        "RegionLocationMinX0": 0,
        "RegionLocationMinY0": 0,
        "RegionLocationMaxX1": width,
        "RegionLocationMaxY1": 4,
    }
    units = {"PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}
    return item(RegionSpatialFormat=kind, PhysicalDeltaX=delta, PhysicalDeltaY=2 * delta, **ends, **units)


def frames_of(image):
    return np.array([image.frame(index).volume for index in range(image.frames)])


@pytest.fixture
def volume(oblique, rng):
    return rng.integers(0, 2000, oblique.shape, np.int16)


@pytest.fixture
def echo(rng):
    return rng.integers(0, 255, (3, 4, 5, 6), np.uint8)


@pytest.mark.parametrize(
    ("name", "size", "spacing", "frames", "note"),
    [
        ("JPGLosslessP14SV1_1s_1f_8b", (1024, 768), (0.255, 0.255), 1, ""),
        ("OBXXXX1A", (800, 600), (0.262, 0.262), 1, "colour"),
        ("examples_ybr_color", (320, 240), (0.510, 0.510), 30, "stale"),
        ("color-pl", (256, 120), None, 1, "colour"),
        ("eCT_Supplemental", (512, 512, 2), (0.389, 0.389, 10), 1, ""),
    ],
)
def test_real_files(data, name, size, spacing, frames, note):
    info = sf.info(data / f"formats/dicom/{name}.dcm")
    assert (info.size, info.frames) == (size, frames) and note in " ".join(info.notes)
    assert info.spacing == (spacing and pytest.approx(spacing, abs=1e-3))


def test_real_pixels_agree_with_other_readers(data):
    folder = data / "formats/dicom"
    lossless = folder / "JPGLosslessP14SV1_1s_1f_8b.dcm"
    np.testing.assert_array_equal(sf.read(lossless).volume, sitk.GetArrayFromImage(sitk.ReadImage(lossless)))
    clip = sf.read(folder / "examples_ybr_color.dcm", phase=29)
    grey = pydicom.dcmread(folder / "examples_ybr_color.dcm").pixel_array[29] @ [0.299, 0.587, 0.114]
    assert np.abs(clip.volume - grey)[clip.field_of_view].max() <= 1
    ct, dataset = sf.read(folder / "eCT_Supplemental.dcm"), pydicom.dcmread(folder / "eCT_Supplemental.dcm")
    for groups, plane in zip(dataset.PerFrameFunctionalGroupsSequence, dataset.pixel_array, strict=True):
        z = round(ct.grid.to_indices(groups.PlanePositionSequence[0].ImagePositionPatient)[2])
        np.testing.assert_array_equal(ct.volume[z], plane.astype(int) - 1024)


def test_a_real_blue_banner_is_left_out_and_the_echo_under_it_is_kept(data):
    image = sf.read(data / "formats/dicom/OBXXXX1A.dcm")
    assert image.field_of_view[0, 60:160, 340:600].all() and image.array[60:160, 340:600].max() > 200
    assert image.field_of_view[0, :55].mean() < 0.2


def test_real_qlab_header_over_too_few_pixels(data):
    with pytest.raises(sf.InputError, match="cut short"):
        sf.read(data / "formats/dicom/philips_qlab_cartesian_4d.dcm")


def test_real_cine_with_a_series_for_each_slice(data):
    folder = data / "formats/cine_mr_dicom"
    cine = sf.read(folder)
    assert (cine.grid.size, cine.frames, cine.modality) == ((256, 208, 6), 2, "mr")
    assert cine.grid.spacing[2] == pytest.approx(17.7, abs=0.01) and len(sf.info(folder).series) == 6
    for path in (path for number in (1, 2, 3, 4, 5, 11) for path in (folder / f"Se{number}").iterdir()):
        dataset = pydicom.dcmread(path)
        index = cine.grid.to_indices(dataset.ImagePositionPatient)
        np.testing.assert_allclose(index, [0, 0, round(index[2])], atol=0.01)
        np.testing.assert_array_equal(
            cine.frame(int(dataset.TriggerTime > 0)).volume[round(index[2])], dataset.pixel_array
        )
    assert (
        sf.read(folder, series=9001).grid.matches(cine.grid) and sf.read(folder, series="rvot").grid.ndim == 2
    )


@pytest.mark.parametrize(("slope", "intercept"), [(1, -1024), (0.5, 3.25), (-2, 0)])
def test_rescaling_as_in_simpleitk(slope, intercept, tmp_path, dicom_slices, volume, oblique):
    dicom_slices(tmp_path, volume.astype(np.uint16), oblique, RescaleSlope=slope, RescaleIntercept=intercept)
    theirs = sf.read(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(tmp_path)))
    np.testing.assert_array_equal(sf.read(tmp_path).volume, volume * slope + intercept)
    assert sf.read(tmp_path).grid.matches(theirs.grid)


def test_padding_spare_bits_and_inverted_grey(tmp_path, dicom_slices, dicom, volume, oblique):
    volume[:, 0] = -2000
    padded = dicom_slices(
        tmp_path / "ct", volume, oblique, edit=lambda d: d.add_new("PixelPaddingValue", "SS", -2000)
    )
    np.testing.assert_array_equal(sf.read(padded).field_of_view, volume != -2000)
    overlaid = dicom(tmp_path / "a.dcm", np.array([[0x8001, 7]], np.uint16), BitsStored=12, HighBit=11)
    assert sf.read(overlaid).array.tolist() == [[1, 7]]
    inverted = dicom(
        tmp_path / "b.dcm", np.array([[0, 5]], np.uint8), PhotometricInterpretation="MONOCHROME1"
    )
    assert sf.read(inverted).array.tolist() == [[255, 250]]


def test_a_missing_slice_is_unknown_and_moves_no_other(tmp_path, dicom_slices, volume, oblique):
    kept = [0, 1, 3, 4, 5, 6]
    image = sf.read(dicom_slices(tmp_path, volume, oblique, kept))
    assert image.grid.matches(oblique) and "1 of 7 slices" in image.notes[0]
    np.testing.assert_array_equal(image.volume[kept], volume[kept])
    assert np.flatnonzero(image.field_of_view.all(axis=(1, 2))).tolist() == kept


def test_uneven_slices_are_interpolated(tmp_path, dicom_slices):
    grid, depths = Grid((4, 4, 101), (1, 1, 0.1)), [0, 20, 47, 60, 80, 100]
    ramp = np.broadcast_to(np.arange(101, dtype=np.int16)[:, None, None], grid.shape)
    image = sf.read(dicom_slices(tmp_path, ramp, grid, depths))
    assert image.volume[:, 0, 0].tolist() == [0, 20, 40, 60, 80, 100] and image.grid.spacing[
        2
    ] == pytest.approx(2)


def test_gantry_tilt_and_slices_off_line(tmp_path, dicom_slices, volume, oblique):
    tilted = Grid.from_affine(
        oblique.size, oblique.affine @ [[1, 0, 0, 0], [0, 1, 0.4, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    )
    image = sf.read(dicom_slices(tmp_path / "tilt", volume, tilted))
    assert image.grid.matches(tilted) and np.array_equal(image.volume, volume)
    dicom_slices(tmp_path / "off", volume, oblique, [0, 1, 2, 4, 5, 6])
    dicom_slices(
        tmp_path / "off", np.roll(volume, -2, 2), replace(oblique, origin=oblique.to_points([2, 0, 0])), [3]
    )
    image = sf.read(tmp_path / "off")
    np.testing.assert_allclose(image.volume[3, 1:-1, 3:], volume[3, 1:-1, 3:], atol=1)
    assert not image.field_of_view[3, :, :2].any()


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("NominalPercentageOfCardiacPhase", [75.0, 30.0]),
        ("ContentTime", ["101502", "101501"]),
        ("TriggerTime", [300, 0]),
    ],
)
def test_phases_are_frames(key, values, tmp_path, dicom_slices, volume, oblique):
    for sign, value in zip((-1, 1), values, strict=True):
        dicom_slices(tmp_path, sign * volume, oblique, **{key: value})
    np.testing.assert_array_equal(frames_of(sf.read(tmp_path)), [volume, -volume])
    np.testing.assert_array_equal(sf.read(tmp_path, phase="75%" if "Phase" in key else 1).volume, -volume)
    with pytest.raises(sf.InputError, match="from 0 to 1"):
        sf.read(tmp_path, phase=2)


def test_a_cine_with_a_gap_a_repeated_slice_and_a_lost_file(tmp_path, dicom_slices, volume, oblique):
    for number, z in enumerate([0, 1, 2, 4, 1], 1):
        for phase in range(3 - (z == 4)):
            tags = {
                "SeriesInstanceUID": f"1.{number}",
                "SeriesNumber": number,
                "TriggerTime": 100 * phase + z,
            }
            values = volume * (number != 2) + np.int16(phase)
            dicom_slices(
                tmp_path / str(number),
                values,
                oblique,
                [z],
                Modality="MR",
                SeriesDescription=f"sa_b{z}",
                **tags,
            )
    cine = sf.read(tmp_path)
    assert (cine.frames, cine.grid.size[2], len(cine.notes)) == (3, 5, 3)
    np.testing.assert_array_equal(cine.frame(1).volume[[0, 1, 2, 4]], volume[[0, 1, 2, 4]] + 1)


def test_several_volumes_are_listed_and_chosen(tmp_path, dicom_slices, volume, oblique):
    dicom_slices(tmp_path / "a", volume, oblique, SeriesDescription="Native")
    dicom_slices(
        tmp_path / "b",
        -volume,
        oblique,
        SeriesDescription="Contrast",
        SeriesNumber=5,
        SeriesInstanceUID="1.5",
    )
    shutil.copytree(tmp_path / "b", tmp_path / "copy")
    (tmp_path / "readme.txt").write_text("not DICOM")
    for series in None, 9:
        with pytest.raises(sf.InputError, match=r"(?s)--series.*1: CT 9×8×7  Native.*5: CT 9×8×7  Contrast"):
            sf.read(tmp_path, series=series)
    assert len(sf.info(tmp_path).series) == 2
    for series in 5, "contr", "1.5":
        np.testing.assert_array_equal(frames_of(sf.read(tmp_path, series=series)), [-volume])


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_a_clip_is_frames_with_the_spacing_of_its_largest_region(syntax, tmp_path, dicom, echo):
    regions = region(0.01, 2) + region(0.03, 4) + region(0.5, 5, kind=3)
    image = sf.read(
        dicom(tmp_path / "a", echo[0], syntax=syntax, SequenceOfUltrasoundRegions=regions, **ULTRASOUND)
    )
    np.testing.assert_array_equal(frames_of(image)[:, 0], echo[0])
    assert image.grid.spacing[:2] == pytest.approx((0.3, 0.6)) and "largest" in image.notes[0]


def test_ybr_and_jpeg_in_several_fragments(tmp_path, dicom):
    grey = np.tile(np.arange(0, 256, 8, np.uint8), (2, 16, 1)) // np.array([1, 2], np.uint8)[:, None, None]
    ybr = np.stack([grey, *[np.full_like(grey, 128)] * 2], -1)

    def compress(dataset):
        buffers = [io.BytesIO() for _ in grey]
        for plane, buffer in zip(grey, buffers, strict=True):
            PIL.Image.fromarray(plane).convert("RGB").save(buffer, "JPEG", quality=98)
        dataset.PixelData = encapsulate([buffer.getvalue() for buffer in buffers], 3, has_bot=False)
        dataset.file_meta.TransferSyntaxUID, dataset["PixelData"].is_undefined_length = (
            uid.JPEGBaseline8Bit,
            True,
        )

    for edit in None, compress:
        path = dicom(tmp_path / "a.dcm", ybr, PhotometricInterpretation="YBR_FULL", edit=edit, **ULTRASOUND)
        np.testing.assert_allclose(frames_of(sf.read(path))[:, 0].astype(int), grey, atol=2)


@BOTH_VRS
def test_philips_cartesian(syntax, tmp_path, dicom, echo):
    def edit(dataset):
        block = dataset.private_block(0x3001, "Philips3D", create=True)
        block.add_new(0x01, "UL", 4)
        block.add_new(0x03, "FD", 0.07)
        dataset.NumberOfFrames, dataset.PhysicalDeltaX, dataset.PhysicalDeltaY = 3, 0.05, 0.06

    kind = {"Modality": "US", "SOPClassUID": "1.2.840.113543.6.6.1.3.10002"}
    image = sf.read(dicom(tmp_path / "a.dcm", echo.reshape(12, 5, 6), syntax=syntax, edit=edit, **kind))
    np.testing.assert_array_equal(frames_of(image), echo)
    np.testing.assert_allclose(image.grid.affine, np.diag([-0.5, -0.6, 0.7, 1]))


@BOTH_VRS
@pytest.mark.parametrize("frames", [1, 3])
def test_philips_affiniti(syntax, frames, tmp_path, dicom, echo):
    def edit(dataset):
        dataset.private_block(0x200D, "Philips US Imaging DD 023", create=True)
        block = dataset.private_block(0x200D, "Philips US Imaging DD 036", create=True)
        block.add_new(0x03, "LO", ["0.5", "0.6", "0.7"])
        if frames > 1:
            block.add_new(0x01, "LO", ["6", "5", "4"])

    image = sf.read(
        dicom(tmp_path / "a.dcm", echo[:frames].reshape(-1, 5, 6), syntax=syntax, edit=edit, **ULTRASOUND)
    )
    np.testing.assert_array_equal(frames_of(image), echo[:frames])
    assert image.grid.spacing == (0.5, 0.6, 0.7)


@BOTH_VRS
def test_enhanced_us_volume(syntax, tmp_path, dicom, echo, rng):
    planes = [
        (t, z, kind) for t in range(3) for z in range(4) for kind in ("TISSUE_INTENSITY", "FLOW_VELOCITY")
    ]
    planes = [planes[i] for i in rng.permutation(len(planes))]
    groups = [
        item(
            PlanePositionVolumeSequence=item(ImagePositionVolume=[1.0, 2.0, 0.7 * z]),
            TemporalPositionSequence=item(TemporalPositionTimeOffset=0.04 * t),
            ImageDataTypeSequence=item(DataType=kind),
        )[0]
        for t, z, kind in planes
    ]
    shared = item(
        PixelMeasuresSequence=item(PixelSpacing=[0.6, 0.5]),
        PlaneOrientationVolumeSequence=item(ImageOrientationVolume=[1.0, 0, 0, 0, 1.0, 0]),
    )
    pixels = np.array([echo[t, z] * (kind == "TISSUE_INTENSITY") for t, z, kind in planes])
    elements = {"PerFrameFunctionalGroupsSequence": groups, "SharedFunctionalGroupsSequence": shared}
    path = dicom(
        tmp_path / "a.dcm",
        pixels,
        syntax=syntax,
        Modality="US",
        SOPClassUID=uid.EnhancedUSVolumeStorage,
        **elements,
    )
    image = sf.read(path)
    np.testing.assert_array_equal(frames_of(image), echo)
    assert image.grid.matches(Grid((6, 5, 4), (0.5, 0.6, 0.7), (1, 2, 0))) and image.modality == "us"


@pytest.mark.parametrize(
    ("group", "creator", "value", "remedy"),
    [
        (0x7FE1, "KRETZ_US", b"data", "GE Kretz.*SlicerHeart"),
        (0x200D, "Philips US Imaging DD 033", b"UDM_USD_DATATYPE_DIN_3D_ECHO", "Philips.*Cartesian"),
    ],
)
def test_vendor_volumes_say_how_to_export(group, creator, value, remedy, tmp_path, dicom, echo):
    def edit(dataset):
        dataset.private_block(group, creator, create=True).add_new(0x0D, "OB", value)

    with pytest.raises(sf.InputError, match=remedy):
        sf.read(dicom(tmp_path / "a.dcm", echo[0, 0], edit=edit, **ULTRASOUND))


def test_a_bare_kretz_file_is_named(tmp_path):
    (tmp_path / "a.vol").write_bytes(b"KRETZFILE 1.0   " + struct.pack("<100I", *range(100)))
    with pytest.raises(sf.InputError, match="GE Kretz"):
        sf.read(tmp_path / "a.vol")


@pytest.mark.parametrize("claim", [{"NumberOfFrames": 10**8}, {"Rows": 65000, "Columns": 65000}])
def test_limits(claim, tmp_path, dicom, echo):
    with pytest.raises(sf.InputError, match="over the limit"):
        sf.read(dicom(tmp_path / "a.dcm", echo[0], **ULTRASOUND, **claim))
