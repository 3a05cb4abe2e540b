"""Pairs of points: matching, fitting, and holding another method. The echoes are simulated."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import sonofuse as sf
from benchmarks.corrections import clicks
from benchmarks.fusion import anywhere
from benchmarks.pairs import load_pair, zoomed_on_valve
from sonofuse.core.transforms import Affine, distance, random_rotation, rotation
from sonofuse.registration.methods.method import Alignment
from sonofuse.registration.methods.points import PointsMethod
from sonofuse.registration.point_pairs import Pairs
from sonofuse.registration.quality.estimate import Estimate

POINTS = np.array([[10.0, 12, 8], [60, 15, 20], [30, 62, 14], [35, 30, 66], [55, 55, 50]])
NAMES = ("apex", "Mitral A", "mitral P", "aortic", "septum")
POSE = Affine.from_linear(rotation([0.2, -0.1, 0.3]), (3, -2, 4), about=(36, 36, 36))


@pytest.fixture
def images(rng):
    return [sf.Image.from_array(rng.integers(1, 200, (24, 24, 24), np.uint8), 3) for _ in range(2)]


def by_points(images, echo, scan, method="points"):
    return sf.register(*images, modality="us", method=method, echo_points=echo, scan_points=scan)


def test_the_fit_is_scipys(images, rng):
    target = POSE(POINTS) + rng.normal(0, 1, POINTS.shape)
    fusion = by_points(images, POINTS, target)
    theirs, _ = Rotation.align_vectors(target - target.mean(0), POINTS - POINTS.mean(0))
    assert fusion.rigid.linear == pytest.approx(theirs.as_matrix())
    misses = np.linalg.norm(fusion.echo_to_scan(POINTS) - target, axis=1)
    assert [pair["residual_mm"] for pair in fusion.pairs] == pytest.approx(misses, abs=0.01)
    assert (fusion.method, fusion.verdict) == ("points", "good")
    assert by_points(images, POINTS[:3], target[:3]).verdict == "doubtful"


def test_slicers_files_are_matched_by_name_or_else_by_order(images, tmp_path, run):
    order = [3, 0, 4, 1]
    sf.write(sf.PointSet(POINTS, NAMES), echo := tmp_path / "echo.mrk.json")
    sf.write(
        sf.PointSet(POSE(POINTS[order]), [NAMES[i].upper() for i in order]), scan := tmp_path / "scan.fcsv"
    )
    fusion = by_points(images, echo, scan)
    assert distance(fusion.rigid, POSE, POINTS) < 1e-6
    assert [pair["name"] for pair in fusion.pairs] == ["apex", "Mitral A", "aortic", "septum"]
    assert "left 1 of them without a partner" in " ".join(fusion.notes)

    # Slicer names points after their list, and users name a list after the patient.
    for path, points, name in (echo, POINTS, "Zyxwv echo"), (scan, POSE(POINTS), "CT"):
        sf.write(sf.PointSet(points, [f"{name}-{number}" for number in range(5)]), path)
    for name, image in zip("ab", images, strict=True):
        sf.write(image, tmp_path / f"{name}.nii")
    files = (
        f"{tmp_path}/a.nii {tmp_path}/b.nii --echo-points {echo} --scan-points {scan} --out {tmp_path}/out"
    )
    status, said, _ = run(f"register {files} --modality us --method points")
    assert status == 0 and "Residuals of the pairs: 1, 0.0; 2, 0.0" in said
    assert distance(sf.Fusion.load(tmp_path / "out").rigid, POSE, POINTS) < 1e-6
    assert not any(b"Zyxwv" in path.read_bytes() for path in (tmp_path / "out").iterdir())


@pytest.mark.parametrize("count", [4, 5])
def test_a_wrong_pair_is_named_and_left_out(images, count):
    target = POSE(POINTS[:count])
    target[1] += (22, -8, 5)
    fusion = by_points(images, sf.PointSet(POINTS[:count], NAMES[:count]), sf.PointSet(target, NAMES[:count]))
    assert [pair["name"] for pair in fusion.pairs if not pair["used"]] == ["Mitral A"]
    assert "Pair Mitral A looks wrong: it lies 24 mm" in repr(fusion)
    assert distance(fusion.rigid, POSE, POINTS) < 1e-6


@pytest.mark.parametrize(
    ("echo", "scan", "cause"),
    [
        (POINTS, None, "one image only"),
        (POINTS, POINTS[:4], "has 5 points and the scan's file 4"),
        (POINTS[:2], POINTS[:2], "does not fix a rotation"),
        (POINTS + 300, POINTS, "for the echo lie outside it"),
        (POINTS[:4], (72 - POINTS[:4]) * (1, -1, -1) + (0, 72, 72), "mirror image"),
        (None, None, "needs pairs of points"),
    ],
)
def test_points_that_cannot_be_used_say_why(images, echo, scan, cause):
    with pytest.raises(sf.InputError, match=cause):
        by_points(images, echo, scan)


def test_the_bound_holds_and_sound_pairs_are_rarely_blamed(rng):
    held, blamed = [], []
    for count in rng.integers(4, 9, 300):
        points, probes = (25 * Rotation.random(n, rng).apply([1, 0, 0]) for n in (count, 20))
        pose = Affine.from_linear(random_rotation(rng))
        pairs = Pairs.from_sets(
            sf.PointSet(points), sf.PointSet(pose(points) + rng.normal(0, 1.6, points.shape))
        )
        held.append(distance(pairs.pose, pose, probes) < PointsMethod().estimate(pairs, probes).error_bound)
        blamed.append(not pairs.used.all())
    assert np.mean(held) > 0.88 and np.mean(blamed) < 0.02


@dataclass
class Straying:
    """A method that ends turned from its start, and claims some error."""

    degrees: float
    claim: float
    name: str = "straying"

    def align(self, echo, scan, start, rigid):
        pose = start @ Affine.from_linear(rotation([0, 0, np.radians(self.degrees)]), about=(36, 36, 36))
        return Alignment(self, pose, pose, Estimate(self.claim, 1.5 * self.claim))


def test_pairs_overrule_a_method_that_leaves_them_and_draw_in_one_that_stays(images):
    for claim, verdict in (6, "good"), (1, "doubtful"):
        overruled = by_points(images, POINTS, POSE(POINTS), Straying(24, claim))
        assert (overruled.method, overruled.verdict) == ("points", verdict)
        assert distance(overruled.rigid, POSE, POINTS) < 1e-6
        assert "The fit by straying moved the pairs" in overruled.notes[-1]
    sure, unsure = (by_points(images, POINTS, POSE(POINTS), Straying(2, claim)) for claim in (0.2, 6))
    assert (sure.rigid @ POSE.inverse()).degrees > 1.5 > 0.3 > (unsure.rigid @ POSE.inverse()).degrees


def test_four_clicks_bring_a_mitral_view_under_3_mm(data, rng):
    pair = anywhere(zoomed_on_valve(load_pair("ct2"), "mitral", rng), rng)
    points = clicks(pair, rng)
    for method in "points", "auto":
        assert pair.error(sf.register(pair.echo, pair.scan, method=method, **points).echo_to_scan) < 3
