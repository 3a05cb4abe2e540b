from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import sonofuse as sf
from sonofuse.anatomy.pose import organ_landmarks, organ_pose
from sonofuse.anatomy.structures import Roles
from sonofuse.evaluation.starts import any_start, shuffle_axes, with_pose
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.morphology import erode


def acdc(data, subject):
    return (sf.read(data / f"acdc/test/patient{subject}_ED{end}.nii.gz") for end in ("", "_gt"))


@pytest.mark.parametrize("subject", range(101, 111))
def test_the_mr_model_finds_every_real_lv(data, subject):
    image, labels = acdc(data, subject)
    found, cavity = sf.edge_map(image, "mr", region=3).volume > 0.5, labels.volume == 3
    assert 2 * (found & cavity).sum() / (found.sum() + cavity.sum()) > 0.8


def test_edges_lie_on_the_endocardium_and_not_at_the_end_of_the_stack(data):
    image, labels = acdc(data, 101)
    edges, cavity = sf.edge_map(image, "mr"), labels.volume == 3
    assert edges.grid.matches(image.grid) and edges.volume.min() >= 0 and edges.volume.max() <= 1
    inner = ndimage.binary_erosion(cavity, np.ones((1, 3, 3)))
    away = ndimage.distance_transform_edt(labels.volume == 0, image.grid.step[::-1]) > 15
    assert edges.volume[cavity & ~inner].mean() > max(0.4, 10 * edges.volume[away].mean())
    assert edges.volume[0][ndimage.binary_erosion(cavity[0], iterations=6)].mean() < 0.25


def test_landmarks_follow_the_image_into_any_pose(data, rng):
    image, labels = acdc(data, 103)
    truth = organ_landmarks(
        labels.volume == 3, labels.grid, organ_pose(labels.volume, labels.grid, Roles(3, 2, 1))
    )
    pose = any_start(rng)
    found = sf.find_landmarks(with_pose(shuffle_axes(image, rng), pose), "mr")
    assert found.names == ("apex", "base", "septal", "lateral", "mitral", "aortic")
    assert np.linalg.norm(found.positions[:4] - pose(truth), axis=1).mean() < 10


def test_the_real_echo_has_its_cavity_found_and_no_edge_on_its_rim(data):
    echo = sf.read(data / "echo3d/TTE.mhd")
    assert sf.edge_map(echo, "us", region=3).volume[100, 120, 104] > 0.8
    assert sf.edge_map(echo, "us", region=1).volume[115, 68, 104] > 0.5
    cone, edges = find_cone(echo), sf.edge_map(echo, "us").volume
    assert edges[cone & ~erode(cone, 4)].mean() < 0.02 and edges.max() > 0.7


def test_noise_has_no_edges_and_no_landmarks(rng):
    noise = sf.Image.from_array(rng.uniform(size=(70, 70, 70)), 2)
    edges = sf.edge_map(noise, "mr")
    assert edges.volume.max() < 0.3 and "did not recognise" in edges.notes[0]
    with pytest.raises(sf.InputError, match="does not recognise"):
        sf.find_landmarks(noise, "mr")


def test_nan_voxels_are_unknown(data):
    image, _ = acdc(data, 102)
    holed = image.volume.astype(np.float32)
    holed[:, :30] = np.nan
    assert not sf.read(replace(image, volume=holed)).field_of_view[:, :30].any()
    whole, partial = (
        sf.edge_map(sf.read(source), "mr").volume for source in (image, replace(image, volume=holed))
    )
    assert np.corrcoef(whole.ravel(), partial.ravel())[0, 1] > 0.9


@pytest.mark.parametrize(
    ("shape", "spacing", "message"),
    [
        ((9, 9, 9), None, "--spacing"),
        ((9, 9, 9), 1e3, "across"),
        ((9, 9, 9), 1e-3, "across"),
    ],
)
def test_images_that_a_model_cannot_take(shape, spacing, message, rng):
    with pytest.raises(sf.InputError, match=message):
        sf.edge_map(sf.Image.from_array(rng.uniform(size=shape), spacing), "us")


def test_a_3d_model_takes_no_2d_image(rng):
    with pytest.raises(sf.InputError, match="is 2D"):
        sf.edge_map(sf.Image.from_array(rng.uniform(size=(20, 20)), 1), "mr")
