import numpy as np
import pytest
from scipy import ndimage, stats

import sonofuse as sf
from benchmarks.pairs import whole_hearts
from benchmarks.realism import camus, look
from sonofuse.anatomy.structures import AORTA, LA, LV, MYOCARDIUM, RA, RV
from sonofuse.core.transforms import Affine, random_rotation
from sonofuse.filters.resample import sample
from sonofuse.simulation import acoustics
from sonofuse.simulation.body import CANVAS, Body
from sonofuse.simulation.canvas import LABELS, Canvas, Material
from sonofuse.simulation.pairs import SCANNERS, pair_for_scan
from sonofuse.simulation.planes import apical_views
from sonofuse.simulation.proportions import Proportions


def test_ellipsoids_agree_with_numpy(rng):
    canvas = Canvas(sf.Grid((40, 36, 30), (1.5,) * 3, np.array([-30.0, -20, -25])))
    canvas.ellipsoid(Material.FAT, (0, 0, 0), 500, between=(-100, 0))
    centre, radii, axes = np.array([3.3, -9.1, 1.2]), np.array([45, 9, 17]), random_rotation(rng)
    canvas.ellipsoid(Material.BONE, centre, radii, axes, over=[Material.FAT])
    points = canvas.grid.points()
    inside = (((points - centre) @ axes / radii) ** 2).sum(axis=1) <= 1
    np.testing.assert_array_equal(canvas.tissues.ravel() == Material.BONE, inside & (points[:, 2] <= 0))


@pytest.mark.parametrize(("modality", "blood_is_brighter"), [("us", False), ("ct", True), ("mr", True)])
@pytest.mark.parametrize("seed", range(3))
def test_labels_and_pose_lie_on_what_the_image_shows(modality, blood_is_brighter, seed):
    rng = np.random.default_rng(seed)
    options = {"flaws": 0.2, "missing_wall": False} if modality == "us" else {}
    seen = SCANNERS[modality](Body.draw(rng), rng, 2.0, **options)
    voxels, labels = seen.image.volume, seen.labels.volume
    blood, muscle = (np.median(voxels[(labels == label) & (voxels != 0)]) for label in (LV, MYOCARDIUM))
    assert (blood > muscle) == blood_is_brighter
    assert sample(labels == LV, seen.image.grid, seen.pose.centre[None])[0] > 0.5


def test_hearts_have_the_proportions_of_real_ones(data, rng):
    """Each structure's centre in the LV's frame, against those of the CT-derived hearts."""

    def centres(body):
        grid = CANVAS.with_step(3).moved(body.pose.frame.matrix)
        labels = LABELS[body.tissues_on(grid, Affine())]
        points = [grid.points(labels == label).mean(axis=0) for label in (RV, LA, RA)]
        return body.pose.frame.inverse()(np.vstack([points, body.landmarks[-2:]])) / body.pose.size

    real = np.mean([centres(Body.around(labels, rng)) for labels in whole_hearts()], axis=0)
    ours = np.mean([centres(Body.draw(rng, Proportions(26, 85, 8, 34))) for _ in range(6)], axis=0)
    assert np.linalg.norm(ours - real, axis=1).max() < 0.33


@pytest.mark.parametrize(("view", "label", "landmark"), [("aortic", AORTA, -1), ("mitral", LA, -2)])
def test_a_valve_view_shows_its_valve(view, label, landmark, rng):
    seen = SCANNERS["us"](Body.draw(rng), rng, 1.5, view=view)
    near = np.linalg.norm(seen.image.grid.points() - seen.landmarks[landmark], axis=1) < 8
    assert {LV, label} <= set(seen.labels.volume.ravel()[near & (seen.image.volume.ravel() > 0)])


def test_speckle_of_even_tissue_is_exponential_before_smoothing(rng, monkeypatch):
    blur, calls = acoustics.gaussian, []

    def all_but_the_last(volume, sigma):
        calls.append(sigma)
        return blur(volume, sigma) if len(calls) < 3 else volume

    monkeypatch.setattr(acoustics, "gaussian", all_but_the_last)
    beams = sf.Grid((64, 64, 128), (0.013, 0.013, 0.65))
    power = acoustics.speckle(np.ones(beams.shape, np.float32), acoustics.Beams(beams), 1.0, rng)[
        8:-8:6, 8:-8:6, 8:-8:6
    ].ravel()
    assert stats.kstest(power / power.mean(), "expon").pvalue > 0.01


def test_an_echo_of_real_labels_keeps_their_geometry(data, rng):
    scan, labels = (sf.read(data / f"acdc/train/patient002_ED{end}.nii.gz") for end in ("", "_gt"))
    pair = pair_for_scan(scan, labels, rng, view="apical", strain=3, spacing=1.5)
    cavity, step = labels.volume == 3, labels.grid.step[::-1]
    signed = ndimage.distance_transform_edt(cavity, step) - ndimage.distance_transform_edt(~cavity, step)
    assert len(pair.scan_points) == 300
    assert np.median(np.abs(sample(signed, labels.grid, pair.scan_points))) < 2.5


def test_simulate_is_seeded_and_takes_any_label_values(tmp_path):
    z, y, x = np.indices((30, 40, 40))
    ball = sf.Image.from_array(np.where((z - 15) ** 2 + (y - 20) ** 2 + (x - 20) ** 2 < 120, 500, 0), 2)
    manifests = [sf.simulate("us", tmp_path / name, labels=ball, seed=4, view="apical") for name in "ab"]
    assert manifests[0].read_text().split() == ["image,labels", "us_0000.nii.gz,us_0000_labels.nii.gz"]
    assert (tmp_path / "a/us_0000.nii.gz").read_bytes() == (tmp_path / "b/us_0000.nii.gz").read_bytes()
    labels = sf.read(tmp_path / "a/us_0000_labels.nii.gz")
    assert (labels.volume == LV).sum() == pytest.approx(8 * (ball.volume > 0).sum(), rel=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modality": "pet"}, "us, ct or mr"),
        ({"modality": "ct", "view": "apical"}, "does not apply"),
        ({"modality": "us", "count": 0}, "count"),
        ({"modality": "us", "labels": np.ones((8, 8), int)}, "3D label map"),
    ],
)
def test_bad_options_leave_nothing_behind(options, message, tmp_path):
    with pytest.raises(sf.InputError, match=message):
        sf.simulate(out=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_apical_views_have_the_grey_levels_and_proportions_of_real_ones(data, rng):
    real, ours = (
        [look(*view) for view in views]
        for views in (camus("train")[::5], [view for _ in range(12) for view in apical_views(rng)])
    )
    for name in real[0]:
        low, high = np.nanpercentile([one[name] for one in real], (10, 90))
        assert low < np.nanmedian([one[name] for one in ours]) < high, name
