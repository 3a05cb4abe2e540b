"""Each kernel of the forest and the locator, beside a plain version of it."""

import numpy as np
import pytest
from scipy import ndimage, stats

import sonofuse as sf
from sonofuse.core.transforms import random_rotation
from sonofuse.models.forest import splitting
from sonofuse.models.forest.channels import Channels
from sonofuse.models.forest.examples import read_features
from sonofuse.models.forest.forest import EDGE, TREES
from sonofuse.models.locator import locator
from sonofuse.models.locator.perceptron import Perceptron


@pytest.fixture(scope="module")
def model():
    return sf.load_model("mr").cascade


@pytest.fixture(scope="module")
def channels(model):
    shape = model.box.support.shape
    grey = 40 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 3).astype(np.float32)
    known = np.zeros(shape, bool)
    known[30:44] = True
    channels = Channels(model.box, len(model.labels), grey, known)
    channels.set_context(np.array([np.floor(2 * grey + 4) == label for label in model.labels], np.float32))
    channels.grey = grey
    return channels


def plain_feature(channels, voxel, feature):
    one, other = (
        int(channels.stack[(channel, *(voxel + channels.margins + offset))]) for channel, *offset in feature
    )
    return one - other


def test_channels_are_zero_just_where_the_image_is_unknown(channels):
    inner = channels.stack[(slice(1, 15), *(slice(m, -m) for m in channels.margins))]
    assert ((inner > 0) == channels.known).all()
    np.testing.assert_allclose(
        inner[0][channels.known], np.clip(128 + 32 * channels.grey[channels.known], 1, 255), atol=0.51
    )


def test_features_and_descent(model, channels):
    forest = model.forests[0]
    for tree, (voxels, leaves) in enumerate(forest.descend(channels)):
        for voxel, leaf in zip(voxels[::199], leaves[::199], strict=True):
            node = tree
            while forest.links[node] >= 0:
                feature, threshold = forest.tests[node]
                node = forest.links[node] + (
                    plain_feature(channels, voxel, forest.features[feature]) > threshold
                )
            assert leaf == -1 - forest.links[node]
    values = np.empty((1, len(forest.features)), np.int8)
    read_features(
        channels.stack.ravel(), channels.places(voxels[-1:]), channels.steps(forest.features), values
    )
    assert (
        values[0].tolist()
        == np.clip([plain_feature(channels, voxels[-1], f) for f in forest.features], -128, 127).tolist()
    )


def test_votes_are_averaged(model, channels):
    forest = model.forests[0]
    visits = [(voxels[::7].copy(), leaves[::7]) for voxels, leaves in forest.descend(channels)]
    expected = np.zeros((8, *np.add(channels.known.shape, 4)))
    for voxels, leaves in visits:
        for (z, y, x), patch in zip(
            voxels, forest.patches[forest.leaf_patches[leaves]].reshape(-1, 4, 4, 4), strict=True
        ):
            expected[:, z : z + 4, y : y + 4, x : x + 4] += [
                *(patch % EDGE == r for r in model.labels),
                patch >= EDGE,
            ]
    assert expected[-1].any()
    np.testing.assert_allclose(
        forest.average(channels, visits, 7), expected[:, 2:-2, 2:-2, 2:-2] / (8 * TREES), atol=1e-6
    )


def test_clusters_recover_planted_groups(rng):
    groups = rng.integers(5, size=400)
    bits = (rng.uniform(size=(5, 192)) < 0.5)[groups] ^ (rng.uniform(size=(400, 192)) < 0.002)
    classes, _ = splitting.cluster(np.packbits(bits, axis=1).view(np.uint64), rng.uniform(size=8))
    assert len(set(zip(groups, classes, strict=True))) == len(set(classes)) == 5


def best_split(values, least, cost):
    splits = [
        (f, t)
        for f in range(len(values))
        for t in range(31)
        if least <= (values[f] <= t).sum() <= 200 - least
    ]
    return min(
        splits,
        key=lambda split: sum(
            cost(side) for side in (values[split[0]] <= split[1], values[split[0]] > split[1])
        ),
    )


def test_splits_minimise_shannon_and_differential_entropy(rng):
    values = rng.integers(32, size=(12, 200)).astype(np.int8)
    classes = ((values[5] + rng.integers(20, size=200)) // 13).astype(np.uint8)
    counts = np.arange(201)
    assert splitting.split_by_classes(
        values, classes, 10, counts * np.log(np.maximum(counts, 1))
    ) == best_split(values, 10, lambda side: side.sum() * stats.entropy(np.bincount(classes[side])))
    offsets = (rng.normal(size=(200, 6)) + values[8][:, None] / 9).astype(np.float32)
    assert splitting.split_by_offsets(values, offsets, 10) == best_split(
        values, 10, lambda side: side.sum() * np.log(offsets[side].var(axis=0) + 0.1).sum()
    )


def test_probes_agree_with_scipy(rng):
    grid = sf.Grid((30, 34, 26), (3, 3, 3), np.array([5.0, -9, 2]), random_rotation(rng))
    volume = rng.integers(-128, 126, grid.shape).astype(np.int8)
    frame = 40 * random_rotation(rng)
    inputs = locator.Contrast(volume, grid).look(
        grid.centre[None], frame[None], np.empty((1, locator.INPUTS), np.float32)
    )
    indices = grid.to_indices(grid.centre + (frame @ locator._probes(3)).T)
    expected = ndimage.map_coordinates(volume, indices.T[::-1], order=0, mode="grid-constant", cval=-128)
    np.testing.assert_allclose(
        inputs[0, : locator.PROBES], np.where(expected == -128, 0, expected / 50), atol=1e-6
    )
    np.testing.assert_array_equal(inputs[0, locator.PROBES :], expected[::11] == -128)


def test_perceptron_gradients_and_fit(rng):
    def draw(rng):
        inputs = rng.normal(size=(64, 3)).astype(np.float32)
        return inputs, lambda outputs: (outputs - np.abs(inputs[:, :1])) / 64

    network = Perceptron.random((3, 16, 16, 1), rng).trained(draw, 1000, rng)
    inputs, loss = draw(rng)
    assert np.abs(64 * loss(network(inputs))).mean() < 0.05

    layers = [rng.normal(size=layer.shape) for layer in network.layers]
    for depth, slope in enumerate(Perceptron(tuple(layers)).gradients(inputs, loss)):
        step = 1e-6 * rng.normal(size=slope.shape)
        moved = [
            Perceptron((*layers[:depth], layers[depth] + s * step, *layers[depth + 1 :])) for s in (1, -1)
        ]
        up, down = (32 * (loss(net(inputs)) ** 2).sum() for net in moved)
        assert (up - down) / 2 == pytest.approx(np.vdot(slope, step), rel=1e-3)
