"""Compressed and coloured pixels. ITK's GDCM and Pillow encode them."""

import io

import imagecodecs
import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space

import sonofuse as sf


@pytest.fixture
def echo(rng):
    rows, columns = np.indices((48, 64))
    return ((100 + 60 * np.sin(rows / 5) * np.cos(columns / 7)) * (abs(columns - 32) < rows)).astype(np.uint8)


def holding(stream, syntax):
    def edit(dataset):
        dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([stream]), syntax
        dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True

    return edit


def by_gdcm(pixels, path, compressor):
    writer = sitk.ImageFileWriter()
    writer.SetFileName(path)
    writer.UseCompressionOn()
    writer.SetCompressor(compressor)
    writer.Execute(sitk.GetImageFromArray(pixels))
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed
    return path


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16])
def test_decodes_what_gdcm_encodes(dtype, compressor, tmp_path, rng):
    pixels = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (40, 50), dtype)
    np.testing.assert_array_equal(sf.read(by_gdcm(pixels, tmp_path / "a.dcm", compressor)).array, pixels)


def test_a_real_lossless_echo_reads_as_in_itk(data):
    path = data / "formats/dicom/JPGLosslessP14SV1_1s_1f_8b.dcm"
    np.testing.assert_array_equal(sf.read(path).volume, sitk.GetArrayFromImage(sitk.ReadImage(path)))


def test_any_damaged_byte_is_refused_or_harmless(tmp_path, rng):
    path = by_gdcm(rng.integers(0, 255, (6, 6), np.uint8), tmp_path / "a.dcm", "JPEG")
    content, refused = path.read_bytes(), 0
    for at in range(content.index(b"\xff\xd8"), len(content) - 8):
        path.write_bytes(content[:at] + rng.bytes(1) + content[at + 1 :])
        try:
            assert sf.read(path).grid.size == (6, 6, 1)
        except sf.InputError:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("header", ["RGB", "YBR_FULL"])
@pytest.mark.parametrize("inside", ["jfif", "bare ycbcr", "adobe rgb", "plain ycbcr", "plain rgb"])
def test_a_grey_echo_keeps_its_levels_whatever_the_header_says(inside, header, echo, dicom, tmp_path):
    colours, stream = np.dstack([echo] * 3), io.BytesIO()
    options = {"keep_rgb": True, "subsampling": 0} if inside == "adobe rgb" else {"subsampling": 1}
    PIL.Image.fromarray(colours).save(stream, "JPEG", quality=97, **options)
    coded = stream.getvalue()
    coded = coded[:2] + coded[20:] if inside == "bare ycbcr" else coded
    stored = convert_color_space(colours, "RGB", "YBR_FULL") if inside == "plain ycbcr" else colours
    edit = None if inside.startswith("plain") else holding(coded, uid.JPEGBaseline8Bit)
    image = sf.read(dicom(tmp_path / "a.dcm", stored, PhotometricInterpretation=header, edit=edit))
    assert np.abs(image.array.astype(int) - echo).mean() < 2 and image.field_of_view is None


def test_12_bit_jpeg(echo, dicom, tmp_path):
    deep = echo.astype(np.uint16) * 16
    edit = holding(imagecodecs.jpeg8_encode(deep, 98, bitspersample=12), uid.JPEGExtended12Bit)
    image = sf.read(dicom(tmp_path / "a.dcm", deep, BitsStored=12, HighBit=11, edit=edit))
    assert np.abs(image.array.astype(int) - deep).mean() < 4


@pytest.mark.parametrize("kind", ["OW", "OB"])
def test_big_endian_bytes_read_as_in_pydicom(kind, dicom, tmp_path, rng):
    dataset = pydicom.dcmread(
        dicom(tmp_path / "a.dcm", rng.integers(0, 255, (4, 5, 7), np.uint8), FrameTime=20)
    )
    dataset["PixelData"].VR, dataset.file_meta.TransferSyntaxUID = kind, uid.ExplicitVRBigEndian
    list(dataset)
    pydicom.dcmwrite(
        path := tmp_path / "b.dcm", dataset, implicit_vr=False, little_endian=False, force_encoding=True
    )
    image = sf.read(path)
    np.testing.assert_array_equal([image.frame(i).array for i in range(4)], pydicom.dcmread(path).pixel_array)


def test_a_modality_table_is_applied(dicom_slices, oblique, tmp_path, rng):
    table, volume = pydicom.Dataset(), rng.integers(0, 4, oblique.shape, np.uint8)
    table.LUTDescriptor, table.ModalityLUTType = [4, 0, 16], "US"
    table.add_new("LUTData", "US", [5, 900, 20, 40000])
    image = sf.read(dicom_slices(tmp_path, volume, oblique, ModalityLUTSequence=[table]))
    np.testing.assert_array_equal(image.volume, np.array([5, 900, 20, 40000])[volume])
