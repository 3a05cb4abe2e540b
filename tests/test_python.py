"""The library, as a new user would try it."""

import copy
import pickle
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import sonofuse as sf
from sonofuse.core.transforms import Affine, rotation
from sonofuse.models.detection import RECOGNISED
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.quality.estimate import Estimate


@pytest.fixture(scope="module")
def pair(heartbeat):
    return heartbeat.at(0).pair


@pytest.fixture(scope="module")
def fusion(pair):
    return sf.register(pair.echo, pair.scan)


def test_a_type_checker_knows_the_public_names(tmp_path):
    lines = (
        "import sonofuse as sf",
        "reveal_type(sf.register('a', 'b').verdict)",
        "sf.regster(1)",
        "sf.read(1, x=2)",
    )
    (script := tmp_path / "script.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", str(script)]
    said = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    assert "Literal['doubtful']" in said and 'no attribute "regster"' in said and 'argument "x"' in said


def test_importing_loads_nothing_heavy():
    subprocess.run(
        [sys.executable, "-c", "import sonofuse, sys; assert 'numpy' not in sys.modules"], check=True
    )


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_results_and_images_can_be_copied(duplicate, fusion, pair, released):
    clip = sf.read("echo.nii.gz")
    assert np.array_equal(duplicate(clip).frame(1), clip.frame(1))
    for made in fusion, sf.Fusion.load("fusion"), sf.register(clip, "ct.nii.gz", frame=1, track=True):
        twin = duplicate(made)
        assert np.array_equal(twin.echo_to_scan(pair.echo_points), made.echo_to_scan(pair.echo_points))
        assert twin._repr_html_() == made._repr_html_()
        twin.save("twin")
    for tissue in sf.characterize("ring0.png"), sf.Tissue.load("tissue"), sf.characterize(clip):
        assert np.array_equal(duplicate(tissue).posterior(1), tissue.posterior(1))
    others = (
        sf.speckle("ring0.png", window=9),
        sf.Speckle.load("speckle"),
        sf.characterize("ring0.png", family="all"),
        sf.evaluate(fusion, points=np.hstack([pair.echo_points, pair.scan_points])),
        sf.load_model("model.safetensors"),
        sf.info("ct.nii.gz"),
        sf.InputError("a.nii", "is {}", "Mend it.", "odd"),
    )
    for thing in others:
        assert repr(duplicate(thing)) == repr(thing)


@dataclass
class Stay:
    """A method from outside the package."""

    name: str = "stay"

    def align(self, echo, scan, start, rigid):
        return Alignment(self, start, start, Estimate(1, 2))


def test_every_kind_of_start_is_the_same_pose(fusion, pair, tmp_path):
    rigid, points = fusion.rigid, pair.echo_points[:4]
    fusion.save(tmp_path, report=False)
    for start in (
        rigid.matrix,
        rigid.matrix.tolist(),
        rigid.to_sitk(),
        (points, rigid(points)),
        np.hstack([points, rigid(points)]),
        fusion,
        tmp_path,
    ):
        found = sf.register(pair.echo, pair.scan, method=Stay(), start=start, rigid=True)
        assert found.method == "stay" and np.allclose(found.rigid.matrix, rigid.matrix)


def test_a_model_from_outside_the_package(fusion, pair):
    class Borrowed:
        labels, landmark_names, in_pixels, fingerprint = (1, 2, 3, 4), (), False, "mine"
        detect = sf.load_model("us").detect
        save = sf.load_model("us").save

    assert np.array_equal(
        sf.register(pair.echo, pair.scan, echo_model=Borrowed()).rigid.matrix, fusion.rigid.matrix
    )


def test_points_may_be_arrays(fusion, pair):
    for points in (pair.echo_points, pair.scan_points), np.hstack([pair.echo_points, pair.scan_points]):
        assert f"{pair.error(fusion.echo_to_scan):.2f}" in repr(sf.evaluate(fusion, points=points))


def test_checks_by_name_and_transforms_for_simpleitk(fusion, pair):
    assert fusion.checks["overlap"].value > 0.7 and fusion.checks[0] in fusion.checks
    for transform in fusion.rigid, fusion.echo_to_scan, fusion.scan_to_echo:
        point = pair.echo_points[0]
        assert np.allclose(transform.to_sitk().TransformPoint(point), transform(point), atol=0.05)
        assert len(repr(transform)) < 160


def test_two_bare_arrays_have_their_own_spacings(pair):
    echo, scan = pair.echo, pair.scan
    with pytest.raises(sf.InputError, match="--echo-spacing and --scan-spacing"):
        sf.register(echo.array, scan.array, spacing=1.5)
    spacings = {"echo_spacing": echo.grid.spacing, "scan_spacing": scan.grid.spacing}
    found = sf.register(echo.array, scan.array, method=Stay(), start=Affine(), **spacings)
    assert (found.echo_grid.spacing, found.scan_grid.spacing) == tuple(spacings.values())


def test_an_image_keeps_its_geometry_in_other_libraries(rng):
    axes, voxels = rotation([0.3, -0.2, 0.9]), rng.random((2, 7, 6, 5))
    image = sf.Image.from_array(voxels[0], (1, 2, 3), origin=(4, 5, 6), direction=axes)
    point = axes @ (1 * 1, 2 * 2, 3 * 3) + (4, 5, 6)
    assert image.shape == (7, 6, 5) and len(image.plot().axes) == 3
    assert np.allclose(image.to_sitk().TransformIndexToPhysicalPoint((1, 2, 3)), point)
    assert np.allclose((image.to_nibabel().affine @ (1, 2, 3, 1))[:3], point * (-1, -1, 1))
    assert image.to_sitk()[1, 2, 3] == image.to_nibabel().dataobj[1, 2, 3] == voxels[0, 3, 2, 1]
    assert np.array_equal(sf.read(sf.Image.from_array(voxels, 1).to_sitk()).frame(1), voxels[1])
    assert sf.Image.from_array(voxels[0], frames=True).frame(6).shape == (6, 5)


def test_an_array_with_three_last_is_a_colour_picture(rng):
    grey = (rng.gamma(8, 1 / 8, (60, 80)) * np.repeat([30, 90], 40)).astype(np.uint8)
    colour = np.stack([grey] * 3, axis=-1)
    assert np.array_equal(sf.characterize(colour).probability, sf.characterize(grey).probability)
    assert sf.read(colour, spacing=(1, 1, 1)).shape == (60, 80, 3)


def test_a_pydicom_dataset_reads_as_its_file(data):
    path = data / "formats/dicom/OBXXXX1A.dcm"
    ours, theirs = sf.read(path), sf.read(pydicom.dcmread(path))
    assert np.array_equal(ours, theirs) and ours.grid.spacing == theirs.grid.spacing
    assert isinstance(ours.to_sitk(), sitk.Image)


def test_the_keywords_in_the_reference(released):
    assert sf.apply(result="fusion", thing="labels.nii.gz", to="echo").shape == sf.read("echo.nii.gz").shape
    assert len(sf.region_statistics(image="ring0.png", labels="ring0_labels.png")) == 2
    sf.convert(source="ring0.png", out="ring.nii")
    assert np.array_equal(sf.read("ring.nii"), sf.read("ring0.png"))
    assert sf.load_model(name_or_path="model.safetensors").labels == (1, 2)


def test_noise_is_not_recognised_near_a_given_pose(pair, rng):
    noise = replace(
        pair.echo, volume=rng.integers(1, 255, pair.echo.shape, np.uint8) * (pair.echo.volume > 0)
    )
    found = sf.load_model("us").detect(noise)
    assert max(found.confidence, found.near(found.pose).confidence) < RECOGNISED
