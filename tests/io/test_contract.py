"""What holds for every image format, on files that another library wrote."""

import gzip
import tracemalloc
from dataclasses import replace

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from pydicom import uid

import sonofuse as sf
from sonofuse.core.grid import Grid

POSED = ["nii", "nii.gz", "nrrd", "z.nrrd", "nhdr", "mha", "z.mha", "mhd", "z.mhd", "hdr", "mnc", "hdf5"]
UPRIGHT = ["vtk", "gipl", "gipl.gz", "mrc"]
UNSPACED = ["png", "bmp", "tif"]
SYNTAXES = {
    "explicit": uid.ExplicitVRLittleEndian,
    "implicit": uid.ImplicitVRLittleEndian,
    "deflated": uid.DeflatedExplicitVRLittleEndian,
    "rle": uid.RLELossless,
}
FORMATS = [*POSED, *UPRIGHT, *UNSPACED, *SYNTAXES, "nifti2", "pages"]


def to_sitk(volume, grid):
    image = sitk.GetImageFromArray(volume)
    image.SetSpacing(grid.spacing)
    image.SetOrigin(grid.origin)
    image.SetDirection(grid.direction.ravel())
    return image


@pytest.fixture(params=FORMATS)
def sample(request, tmp_path, rng, oblique, dicom_slices):
    """A path, the file that holds its voxels, and the voxels and grid that it should give."""
    kind, folder, grid = request.param, tmp_path / "scan é", oblique
    folder.mkdir()
    path, volume = folder / f"image.{kind}", rng.integers(0, 256, grid.shape).astype(np.int16)
    if kind in SYNTAXES:
        path = dicom_slices(folder, volume, grid, syntax=SYNTAXES[kind])
    elif kind == "nifti2":
        path = path.with_suffix(".nii")
        nibabel.Nifti2Image(
            volume.T, np.diag([-1, -1, 1, 1]) @ grid.affine, nibabel.Nifti2Header(endianness=">"), dtype=">i2"
        ).to_filename(path)
    elif kind in (*UNSPACED, "pages"):
        volume = volume[: None if kind == "pages" else 1].astype(np.uint8)
        path, grid = path.with_suffix(".tif") if kind == "pages" else path, Grid(volume.shape[::-1])
        first, *rest = map(PIL.Image.fromarray, volume)
        first.save(path, dpi=(72, 72), **({"save_all": True, "append_images": rest} if rest else {}))
    else:
        grid = replace(grid, direction=np.eye(3)) if kind in UPRIGHT else grid
        sitk.WriteImage(to_sitk(volume, grid), path, kind.startswith("z."))
    return path, max(folder.iterdir(), key=lambda file: file.stat().st_size), volume, grid


def test_gives_voxels_and_geometry(sample, capfd):
    path, _, volume, grid = sample
    image = sf.read(path)
    np.testing.assert_array_equal(image.volume, volume)
    assert image.volume.dtype == volume.dtype and image.frames == 1 and image.field_of_view is None
    assert image.grid.matches(grid) and (image.grid.spacing is None) == (grid.spacing is None)
    assert sf.info(path).size == grid.size[: grid.ndim]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kept", [0, 0.05, 0.5, 0.93])
def test_refuses_a_cut_file(sample, kept):
    path, data, _, _ = sample
    content = data.read_bytes()
    data.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(sf.InputError, match="scan é"):
        sf.read(path)


@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd", "mha"])
def test_converts_without_loss(sample, suffix, tmp_path):
    path, _, volume, grid = sample
    sf.convert(path, out := tmp_path / f"out.{suffix}")
    again = sf.read(out)
    assert again.grid.matches(grid) and (again.grid.spacing is None) == (grid.spacing is None)
    theirs = sitk.ReadImage(out)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(theirs).reshape(volume.shape), volume)
    assert sf.read(theirs).grid.matches(grid)
    assert b"Private" not in (gzip.decompress if suffix == "nii.gz" else bytes)(out.read_bytes())


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "seq.nrrd", "nhdr", "mha", "mhd"])
def test_sequences_keep_their_frames_and_hold_few_in_memory(suffix, tmp_path, oblique):
    grid = replace(oblique, size=(100, 100, 50))

    def frame(index):
        return sf.Image(np.full(grid.shape, index, np.float32), grid)

    sf.write(frame(0), tmp_path / "warm.nii.gz")
    tracemalloc.start()
    sf.write(replace(frame(0), frames=40, load_frame=frame), path := tmp_path / f"a.{suffix}")
    image = sf.read(path)
    seen = [image.frame(index).volume.mean() for index in (*range(40), 3)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert seen == [*range(40), 3] and image.grid.matches(grid)
    assert peak < 15 * image.volume.nbytes
    theirs = sf.read(sitk.ReadImage(path))
    assert theirs.frames == 40 and theirs.frame(7).volume.mean() == 7 and theirs.grid.matches(grid)
    data = max(tmp_path.glob("a.*"), key=lambda file: file.stat().st_size)
    data.write_bytes(data.read_bytes()[:-200])
    with pytest.raises(sf.InputError, match="cut short"):
        sf.read(path)
