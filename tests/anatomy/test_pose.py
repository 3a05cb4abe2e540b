import numpy as np
import pytest

import sonofuse as sf
from sonofuse.anatomy.pose import organ_landmarks, organ_pose, organ_roles
from sonofuse.anatomy.structures import Roles
from sonofuse.core.transforms import Affine, random_rotation
from sonofuse.filters.resample import resample_labels

GRID = sf.Grid((70, 70, 70), (2, 2, 2), np.full(3, -69.0))


def cup(turn):
    """Half an ellipsoid (2), open towards +z, in a wall (3), with a ball (1) against it towards +x."""
    x, y, z = (GRID.points() @ turn).T
    labels = np.where((x - 38) ** 2 + y**2 + (z + 12) ** 2 < 18**2, 1, 0)
    for label, grow in (3, 7), (2, 0):
        labels[((x**2 + y**2) / (20 + grow) ** 2 + ((z - 10) / (60 + grow)) ** 2 < 1) & (z < 10)] = label
    return labels.reshape(GRID.shape).astype(np.uint8)


@pytest.mark.parametrize("seed", range(4))
def test_pose_and_landmarks_turn_with_the_organ(seed):
    turn = random_rotation(np.random.default_rng(seed))
    labels = cup(turn)
    roles = organ_roles(labels)
    assert roles == Roles(cavity=2, wall=3, adjacent=1)
    pose = organ_pose(labels, GRID, roles)
    np.testing.assert_allclose(pose.axes, turn, atol=0.06)
    assert pose.size == pytest.approx((2 / 3 * np.pi * 27**2 * 67) ** (1 / 3), rel=0.02)
    expected = [(0, 0, -50), (0, 0, 10), (19, 0, -12.5), (-19, 0, -12.5)]
    np.testing.assert_allclose(organ_landmarks(labels == 2, GRID, pose) @ turn, expected, atol=2.5)


def test_a_lone_label_takes_the_image_axes():
    labels = (cup(np.eye(3)) == 1).astype(np.uint8)
    assert organ_roles(labels) == Roles(1, 0, 0)
    np.testing.assert_allclose(organ_pose(labels, GRID, Roles(1, 0, 0)).axes, np.eye(3), atol=1e-9)


def test_real_conventions_are_recognised(data):
    acdc = sf.read(data / "acdc/train/patient001_ED_gt.nii.gz")
    assert organ_roles(acdc.volume) == Roles(cavity=3, wall=2, adjacent=1)
    assert organ_pose(acdc.volume, acdc.grid, Roles(3, 2, 1)).axes[2, 2] < -0.97  # stored base first
    assert organ_roles(sf.read(data / "camus/train/patient0001_4CH_ED_gt.png").volume)[:2] == (1, 2)


def test_resampled_labels_hold_no_new_values(rng):
    labels, turn = cup(np.eye(3)) * np.uint8(2), random_rotation(rng)
    turned = resample_labels(labels, GRID, GRID, Affine.from_linear(turn.T))
    assert set(np.unique(turned)) == {0, 2, 4, 6}
    assert (turned == 2 * cup(turn)).mean() > 0.995
