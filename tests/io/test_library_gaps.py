"""What the libraries get wrong, and so why each check of ours exists. When one of these fails, delete that check."""

import tracemalloc

import imagecodecs
import meshio
import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from isal import isal_zlib

import sonofuse as sf
from sonofuse.io.blocks import _deflate
from sonofuse.io.dicom.codecs import decode


def test_nibabel_takes_lengths_from_a_unit_sform(data):
    path = data / "acdc/test/patient101_ED.nii.gz"
    assert np.allclose(nibabel.affines.voxel_sizes(nibabel.load(path).affine), 1)
    assert sf.read(path).grid.spacing == pytest.approx(sitk.ReadImage(path).GetSpacing())


def test_itk_pads_a_cut_metaimage(tmp_path, rng):
    sitk.WriteImage(
        sitk.GetImageFromArray(rng.integers(0, 99, (9, 9, 9), np.uint8)), path := tmp_path / "a.mhd", True
    )
    (data := tmp_path / "a.zraw").write_bytes(data.read_bytes()[:300])
    path.write_text("".join(line for line in path.read_text().splitlines(True) if "DataSize" not in line))
    assert sitk.ReadImage(path).GetSize() == (9, 9, 9)
    with pytest.raises(sf.InputError, match="cut short"):
        sf.read(path)


def test_pynrrd_holds_a_whole_sequence(tmp_path):
    frames = np.zeros((60, 40, 50, 50), np.float32)
    sf.write(sf.Image.from_array(frames, 1), path := tmp_path / "a.nrrd")
    peaks = []
    for read in lambda: nrrd.read(str(path)), lambda: sf.read(path, phase=59):
        tracemalloc.start()
        read()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] > frames.nbytes > 3 * peaks[1]


def test_libjpeg_fills_in_a_cut_stream(rng):
    cut = imagecodecs.jpeg8_encode(rng.integers(0, 255, (64, 64), np.uint8))[:-500]
    assert imagecodecs.jpeg8_decode(cut).shape == (64, 64)
    with pytest.raises(EOFError):
        decode("1.2.840.10008.1.2.4.50", cut, (64, 64))


def test_meshio_takes_a_cut_stl_for_a_whole_one(tmp_path, rng):
    mesh = meshio.Mesh(rng.random((6, 3)), [("triangle", [[0, 1, 2], [3, 4, 5]])])
    meshio.write(path := tmp_path / "a.stl", mesh, binary=False)
    path.write_text(path.read_text().partition("endfacet")[0])
    assert len(meshio.read(path).cells[0]) == 1
    with pytest.raises(sf.InputError, match="cut short"):
        sf.read(path)


def test_deflated_bytes_do_not_depend_on_where_the_deflater_lies(rng):
    """ISA-L's level 1 fails this about once in 4,000 blocks, and its level 2 once in 13,000."""
    tail = rng.bytes(400)
    for value in rng.random(30_000, np.float32):
        block = memoryview(value.tobytes() * 100 + tail)
        first = _deflate(block)
        _in_its_place = isal_zlib.compressobj(1)
        assert _deflate(block) == first
        del _in_its_place
