import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import sonofuse as sf
from sonofuse.core.transforms import Affine, random_rotation, rotation
from sonofuse.evaluation.boundaries import count_boundaries
from sonofuse.evaluation.measures import Truth, select_labels, seven_landmarks, surface
from sonofuse.evaluation.protocol import random_starts, summarise

GRID = sf.Grid((60, 60, 60), (1, 1, 1), (-29.5,) * 3)


def ball(radius, centre=0, grid=GRID):
    return sf.Image((np.linalg.norm(grid.points() - centre, axis=1) < radius).reshape(grid.shape), grid)


def test_dice_and_hausdorff_agree_with_simpleitk():
    first, second = ball(15), ball(19, (3, 0, 0))
    found = Truth(GRID, None, first, second).measure(Affine())
    images = [sitk.GetImageFromArray(mask.volume.astype(np.uint8)) for mask in (first, second)]
    overlap, distance = sitk.LabelOverlapMeasuresImageFilter(), sitk.HausdorffDistanceImageFilter()
    overlap.Execute(*images)
    distance.Execute(*images)
    assert found["dice"] == pytest.approx(overlap.GetDiceCoefficient())
    assert found["surface_hausdorff"] == pytest.approx(distance.GetHausdorffDistance(), abs=0.5)


def test_a_scaling_has_known_errors_on_thick_slices():
    thick, points = GRID.with_step((1, 1, 5)), 15 * np.eye(3)
    truth = Truth(GRID, (points, 1.4 * points), ball(15), ball(21, grid=thick))
    before, after = truth.measure(Affine()), truth.measure(Affine.from_linear(1.4 * np.eye(3)))
    assert before["point_mean"] == pytest.approx(6)
    assert [before["landmark_mean"], before["surface_mean"]] == pytest.approx([6, 6], abs=1.2)
    assert after["point_max"] < 1e-9 and after["dice"] > 0.95 and after["surface_mean"] < 0.8
    assert [after["jacobian_min"], after["jacobian_max"]] == pytest.approx([1.4**3] * 2)


def test_the_papers_measure_hides_sliding_and_point_error_does_not():
    points = 15 * np.eye(3)
    found = Truth(GRID, (points, points), ball(15), ball(15)).measure(
        Affine.from_linear(rotation([0.3, 0.3, 0.3]))
    )
    assert found["landmark_hausdorff"] < 1 and found["point_mean"] > 5


def test_the_rim_of_the_cone_is_no_surface():
    seen = GRID.points().reshape(*GRID.shape, 3)[..., 0] < 4
    found = Truth(GRID, None, sf.Image(ball(15).volume & seen, GRID, seen), ball(15)).measure(Affine())
    assert found["dice"] == 1 and found["surface_hausdorff"] < 1.1


def test_seven_landmarks_start_at_the_apex_in_any_pose(rng):
    x, y, z = GRID.points().T
    cup = sf.Image(
        (((x / 13) ** 2 + (y / 11) ** 2 + ((z - 20) / 45) ** 2 < 1) & (z < 20)).reshape(GRID.shape), GRID
    )
    for _ in range(4):
        turn = Affine.from_linear(random_rotation(rng), 50)
        found = turn.inverse()(seven_landmarks(turn(surface(cup))))
        np.testing.assert_allclose(found[:, 2], -25 + 45 * np.array([0, 1, 1, 2, 2, 3, 3]) / 4, atol=2)
        assert (found[1::2, 0] * found[2::2, 0] < -50).all()


def test_labels_are_chosen_as_users_type_them():
    labels = sf.Image.from_array(np.array([[0, 1], [2, 3]]))
    for wanted in "1,3", " 1; 3 ", [1, 3], "RV,lv":
        assert select_labels(labels, wanted).ravel().tolist() == [False, True, False, True]
    for wanted in "ventricle", "7":
        with pytest.raises(sf.InputError, match=wanted):
            select_labels(labels, wanted)


@pytest.mark.parametrize(
    "grid",
    [sf.Grid((120, 60), None, (-29.5, -29.5)), sf.Grid((120, 60, 40), (1, 1, 1), (-29.5, -29.5, -19.5))],
)
def test_boundary_scores(grid):
    def scores(*rings, threshold=None):
        edges = sum(
            strength * np.exp(-((np.linalg.norm(grid.points() - (x, 0, 0), axis=1) - radius) ** 2) / 18)
            for strength, x, radius in rings
        )
        edges = edges.reshape(grid.shape).astype(np.float32)
        return count_boundaries(edges, ball(14, grid=grid), np.ones(grid.shape, bool), 2).scores(threshold)

    assert scores((0.9, 0, 14))["f_measure"] > 0.98  # although the edge is far wider than the tolerance
    assert scores((0.9, 0, 17.5))["f_measure"] < 0.05
    assert scores((0.9, 0, 14), (0.4, 60, 14))["f_measure"] > 0.98
    with_decoy = scores((0.9, 0, 14), (0.4, 60, 14), threshold=0.2)
    assert [with_decoy["precision"], with_decoy["recall"]] == pytest.approx([0.5, 1], abs=0.03)


def test_a_perfect_map_of_thick_slices_is_perfect():
    labels = ball(20, grid=GRID.with_step((1, 1, 10)))
    rim = ndimage.morphological_gradient(labels.volume.astype(np.float32), (1, 3, 3))
    assert count_boundaries(rim, labels, np.ones(rim.shape, bool), 2).scores()["f_measure"] > 0.98


def test_recall_agrees_with_a_distance_transform():
    labels = np.zeros((40, 40), np.uint8)
    labels[:, 20:] = 1
    edges = np.zeros((40, 40), np.float32)
    edges[:15, 19] = 1
    image = sf.Image.from_array(labels)
    found = count_boundaries(edges[None], image, np.ones((1, 40, 40), bool), 2.5).scores(0.5)
    assert found["recall"] == pytest.approx((ndimage.distance_transform_edt(edges == 0)[:, 20] <= 2.5).mean())
    assert count_boundaries(0 * edges[None], image, np.ones((1, 40, 40), bool), 2).scores()["f_measure"] == 0


def test_starts_keep_within_their_limits(rng):
    points = rng.normal(0, 20, (30, 3))
    for start in random_starts((points, points), 20, 10, 8, rng):
        assert 5 <= np.degrees(np.arccos((np.trace(start.linear) - 1) / 2)) <= 10
        assert 4 <= np.linalg.norm(start(points.mean(axis=0)) - points.mean(axis=0)) <= 8


def test_a_summary_keeps_the_worst_jacobian():
    rows = [{"method": "m", "stage": "rigid", "point_mean": e, "jacobian_min": 1 / e} for e in (1, 2, 10)]
    (line,) = summarise(rows)
    assert (line["point_mean"], line["succeeded"], line["jacobian_min"]) == (2, 2, 0.1)
