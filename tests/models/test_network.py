"""The networks, and the bundled model of 2D echo, which has seen nothing but simulation."""

import numpy as np
import pytest
from scipy import ndimage

import sonofuse as sf
from benchmarks.realism import camus, dice
from sonofuse.core.transforms import rotation
from sonofuse.models.catalogue import WEIGHTS
from sonofuse.models.network.convolution import Convolution
from sonofuse.models.network.unet import to_cells, to_voxels
from sonofuse.models.serialization import write_contents


@pytest.mark.parametrize("depth", [1, 3])
def test_a_layer_is_scipys_correlation(depth, rng):
    maps, layer = rng.normal(size=(depth**2, 7, 9, 3)), rng.normal(size=(27 * depth + 1, 4))
    kernels = layer[:-1].T.reshape(4, depth, 3, 3, 3)
    theirs = np.stack([ndimage.correlate(maps, kernel, mode="constant")[..., 1] for kernel in kernels], -1)
    np.testing.assert_allclose(
        Convolution.from_layer(layer, 2 + (len(maps) > 1))(maps),
        np.maximum(theirs + layer[-1], 0),
        atol=1e-12,
    )


@pytest.mark.parametrize("depth", [1, 4])
def test_cells_give_back_their_voxels(depth, rng):
    voxels = rng.normal(size=(depth, 6, 8, 3))
    np.testing.assert_array_equal(to_voxels(to_cells(voxels)), np.moveaxis(voxels, 3, 0))


def test_it_finds_the_ventricle_in_real_images(data):
    assert dice("us", camus("train")[::11]).mean() > 0.85


@pytest.fixture
def view(data):
    return sf.read(data / "camus/train/patient0001_4CH_ED.png").array


def cavity(pixels, **geometry):
    return sf.edge_map(sf.Image.from_array(pixels, **geometry), "us", region=3).array > 0.5


def test_scale_turn_and_geometry_hardly_change_the_map(view):
    plain = cavity(view)
    for other in (
        cavity(view, spacing=0.01),
        cavity(view, spacing=0.7, origin=(9, 8, 7), direction=rotation([0.4, 1, 2])),
        cavity(np.pad(view.repeat(3, 0).repeat(3, 1), 90))[91:-90:3, 91:-90:3],
        cavity(view.T).T,
        cavity(view[::-1])[::-1],
    ):
        assert 2 * (plain & other).sum() / (plain.sum() + other.sum()) > 0.93


def test_a_clip_and_its_landmarks(view):
    edges = sf.edge_map(sf.Image.from_array(np.stack([view, view[:, ::-1]]), frames=True), "us")
    assert edges.frames == 2 and edges.frame(1).array.max() > 0.5 and not edges.notes
    apex, base, *_ = sf.find_landmarks(view, "us").positions
    rows = np.flatnonzero(cavity(view).any(axis=1))
    assert np.allclose((apex[1], base[1]), rows[[0, -1]], atol=12)


def test_other_images_are_not_taken_for_an_apical_view(data, rng):
    for image in rng.uniform(size=(200, 200)), sf.read(data / "resect/Case24-US-before.nii.gz").volume[53]:
        edges = sf.edge_map(image, "us")
        assert "did not recognise" in edges.notes[-1] and edges.array.max() < 0.3


def test_its_file_is_checked(tmp_path):
    model = sf.load_model(WEIGHTS / "us2d.safetensors")
    model.save(path := tmp_path / "copy.safetensors")
    assert sf.load_model(path).fingerprint == model.fingerprint
    contents = model.to_contents()
    contents.arrays["network.3"] = contents.arrays["network.3"][1:]
    write_contents(contents, path)
    with pytest.raises(sf.InputError, match=r"network\.3 is malformed"):
        sf.load_model(path)


@pytest.mark.parametrize("shape", [(2, 2), (1, 50), (20, 20), (9, 900)])
def test_an_image_of_any_shape_gets_a_map(shape, rng):
    edges = sf.edge_map(rng.uniform(size=shape), "us")
    assert edges.shape == shape and np.isfinite(edges.array).all()
