import gdcm
import numpy as np
import pydicom
import pytest

import sonofuse as sf
from sonofuse.io.dicom.lossless_jpeg import decode


def compress(path):
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(path))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    return next(pydicom.encaps.generate_frames(pydicom.dcmread(path).PixelData, number_of_frames=1))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16])
def test_decodes_what_gdcm_encodes(dtype, tmp_path, dicom, rng):
    pixels = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (20, 30), dtype)
    pixels[0, :3] = 0, np.array(2**15).astype(dtype), 0  # the one difference that has no extra bits
    compress(path := dicom(tmp_path / "a.dcm", pixels))
    np.testing.assert_array_equal(sf.read(path).array, pixels)


def test_colour(tmp_path, dicom, rng):
    pixels = rng.integers(0, 255, (20, 30, 3), np.uint8)
    path = dicom(tmp_path / "a.dcm", pixels, PhotometricInterpretation="RGB")
    plain = sf.read(path)
    np.testing.assert_array_equal(decode(compress(path), pixels.shape), pixels)
    np.testing.assert_array_equal(sf.read(path).volume, plain.volume)


@pytest.mark.parametrize("predictor", range(1, 8))
def test_every_predictor_agrees_with_gdcm(predictor, tmp_path, dicom, rng):
    path = dicom(tmp_path / "a.dcm", rng.integers(9000, 9020, (12, 10), np.uint16))
    coded = bytearray(compress(path))
    coded[coded.index(b"\xff\xda") + 7] = predictor
    dataset = pydicom.dcmread(path)
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(coded)])
    np.testing.assert_array_equal(decode(bytes(coded), (12, 10, 1))[..., 0], dataset.pixel_array)


def test_each_restart_interval_starts_afresh(tmp_path, dicom, rng):
    pixels = rng.integers(0, 255, (4, 10), np.uint8)
    head, marker, rest = compress(dicom(tmp_path / "a.dcm", pixels)).partition(b"\xff\xda")
    scan, head = rest[8 : rest.index(b"\xff\xd9")], head.replace(b"\0\x04\0\x0a", b"\0\x08\0\x0a")
    twice = head + b"\xff\xdd\0\x04\0\x28" + marker + rest[:8] + scan + b"\xff\xd0" + scan + b"\xff\xd9"
    np.testing.assert_array_equal(decode(twice, (8, 10, 1))[..., 0], np.vstack([pixels, pixels]))


def test_any_damaged_byte_is_refused_or_harmless(tmp_path, dicom, rng):
    coded = compress(path := dicom(tmp_path / "a.dcm", rng.integers(0, 255, (6, 6), np.uint8)))
    content, refused = path.read_bytes(), 0
    for at in range(content.index(coded), content.index(coded) + len(coded)):
        path.write_bytes(content[:at] + rng.bytes(1) + content[at + 1 :])
        try:
            assert sf.read(path).grid.size == (6, 6, 1)
        except sf.InputError:
            refused += 1
    assert refused > 20
