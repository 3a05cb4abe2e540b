import numpy as np
import pytest

import sonofuse as sf
from sonofuse.anatomy.pose import Pose
from sonofuse.anatomy.segments import SEGMENTS, segment_numbers
from sonofuse.anatomy.structures import label_numbers


def test_labels_are_numbers_or_names():
    assert label_numbers("LV, 2;aorta") == label_numbers(["lv", 2, "6"]) == [3, 2, 6]
    with pytest.raises(sf.InputError, match="myocardium"):
        label_numbers("ventricle")


@pytest.mark.parametrize(
    ("point", "number", "name"),
    [
        ((0, 30, 30), 1, "basal anterior"),
        ((26, 15, 30), 2, "basal anteroseptal"),
        ((26, -15, 0), 9, "mid inferoseptal"),
        ((-26, -15, 0), 11, "mid inferolateral"),
        ((20, 0, -30), 14, "apical septal"),
        ((-20, 0, -30), 16, "apical lateral"),
        ((0, 0, -48), 17, "apex"),
    ],
)
def test_segments_are_numbered_as_the_standard_has_them(point, number, name):
    cavity = np.outer(range(-45, 46), (0, 0, 1))
    for mirrored in False, True:
        wall = np.array([point]) * (1, -1 if mirrored else 1, 1)
        assert segment_numbers(wall, cavity, Pose(np.zeros(3), np.eye(3), 60, mirrored)) == [number]
    assert SEGMENTS[number - 1] == name
