from dataclasses import replace

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from sonofuse import InputError
from sonofuse.core.bspline import BSpline
from sonofuse.core.transforms import Affine, Chain, rotation
from sonofuse.io.transforms import read_transform, write_displacement_field, write_transform


@pytest.fixture
def chain(oblique, rng):
    knots = replace(oblique, spacing=(4, 5, 6), origin=oblique.to_points([-8, -8, -4]))
    spline = BSpline(knots, rng.normal(size=(*knots.shape, 3)))
    return Chain((Chain((spline,)), Affine.from_linear(rotation([1, 2, 0.5]), (3, 4, 5))))


def mapped(transform, points):
    return np.array([transform.TransformPoint(point) for point in points.tolist()])


@pytest.mark.parametrize("suffix", ["h5", "tfm"])
def test_itk_maps_points_as_we_do_and_a_cut_file_is_refused(suffix, chain, oblique, tmp_path, capfd):
    write_transform(chain, path := tmp_path / f"a.{suffix}")
    points = oblique.points()
    np.testing.assert_allclose(mapped(sitk.ReadTransform(path), points), chain(points), atol=1e-9)
    np.testing.assert_allclose(read_transform(path)(points), chain(points), atol=1e-9)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(InputError, match=r"cut short|damaged"):
        read_transform(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("suffix", ["h5", "tfm", "mat"])
@pytest.mark.parametrize(
    "theirs",
    [
        sitk.Euler3DTransform((1, 2, 3), 0.1, 0.2, 0.3, (4, 5, 6)),
        sitk.VersorRigid3DTransform((0, 0, 1), 0.4, (4, 5, 6), (1, 2, 3)),
        sitk.Similarity3DTransform(1.2, (0, 1, 0), 0.4, (4, 5, 6), (1, 2, 3)),
        sitk.TranslationTransform(3, (1, 2, 3)),
    ],
    ids=lambda transform: transform.GetName(),
)
def test_linear_kinds(theirs, suffix, oblique, tmp_path):
    sitk.WriteTransform(theirs, path := tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(
        read_transform(path)(oblique.corners), mapped(theirs, oblique.corners), atol=1e-9
    )


@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd", "mha"])
def test_itk_reads_our_displacement_field(suffix, chain, oblique, tmp_path):
    write_displacement_field(chain, oblique, path := tmp_path / f"a.{suffix}")
    theirs = sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))
    np.testing.assert_allclose(mapped(theirs, oblique.points()), chain(oblique.points()), atol=1e-4)
    if suffix == "nii.gz":
        assert (nibabel.load(path).shape, nibabel.load(path).header["intent_code"]) == ((9, 8, 7, 1, 3), 1006)


def test_slicers_files(data, rng, tmp_path):
    points = rng.uniform(10, 160, (50, 3))
    affine = data / "formats/slicer/affine.tfm"
    np.testing.assert_allclose(read_transform(affine)(points), mapped(sitk.ReadTransform(affine), points))
    old = data / "formats/slicer/MRHeadResampledBSplineTransform.tfm"
    (tmp_path / "a.tfm").write_text(old.read_text().partition("# Transform 1")[0].replace("Deformable", ""))
    expected = mapped(sitk.ReadTransform(tmp_path / "a.tfm"), points) - (101.8, 91.7, 75.7)
    np.testing.assert_allclose(read_transform(old)(points), expected)
