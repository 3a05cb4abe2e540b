"""A forest model's parts as a description and arrays, and back.

Kernels do not check their indices, so everything that becomes one is checked here.
"""

from dataclasses import fields
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from sonofuse.anatomy.structures import Roles
from sonofuse.models.forest.cascade import Cascade
from sonofuse.models.forest.channels import channel_count
from sonofuse.models.forest.forest import EDGE, MAX_REGIONS, TREES, Forest
from sonofuse.models.forest.roi import Roi
from sonofuse.models.locator.locator import INPUTS, OUTPUTS, TOLERANCES, Locator
from sonofuse.models.locator.perceptron import Perceptron
from sonofuse.models.serialization import Contents

MAX_BOX_VOXELS = 2**24
type Packed = tuple[dict[str, Any], dict[str, np.ndarray]]


def pack_cascade(model: Cascade) -> Packed:
    description = {
        "labels": model.labels,
        "roles": model.roles,
        "landmarks": model.landmark_names,
        "resolution": model.box.resolution,
        "size": model.box.size,
        "centre": model.box.centre,
        "forests": len(model.forests),
    }
    arrays = {"support": model.box.support}
    for stage, forest in enumerate(model.forests):
        arrays |= {f"forest.{stage}.{field.name}": getattr(forest, field.name) for field in fields(forest)}
        arrays[f"forest.{stage}.patches"] = forest.patches[:, ::2] << 4 | forest.patches[:, 1::2]
    return description, {name: np.ascontiguousarray(array) for name, array in arrays.items()}


def pack_locator(locator: Locator) -> Packed:
    return {"search_sizes": locator.sizes, "layers": len(locator.networks[0].layers)}, {
        f"locator.{step}.{i}": layer.astype(np.float16)
        for step, network in enumerate(locator.networks)
        for i, layer in enumerate(network.layers)
    }


def checked_array(contents: Contents, name: str, dtype: type, *shape: int | None) -> np.ndarray:
    array = contents.arrays[name]
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    _require(array.dtype == dtype and fits and bool(np.isfinite(array).all()), f"{name} is malformed")
    return array


def unpack_cascade(contents: Contents) -> Cascade:
    description, take = contents.description, partial(checked_array, contents)
    labels, names = tuple(map(int, description["labels"])), tuple(map(str, description["landmarks"]))
    roles = Roles(*map(int, description["roles"]))
    _require(
        0 < len(labels) <= MAX_REGIONS and _within(np.array(roles), 0, len(labels)), "its labels are wrong"
    )

    x, y, z = map(int, description["centre"])
    support = take("support", np.bool_, None, None, None).view(np.uint8) > 0
    box = Roi(support, (x, y, z), float(description["resolution"]), float(description["size"]))
    _require(
        0 < support.size <= MAX_BOX_VOXELS and max(support.shape) <= 2048, "its box is empty or too large"
    )
    _require(1e-3 < box.size < 1e5 and 2 <= box.size / box.resolution <= 1024, "its resolution is wrong")

    forests = []
    for stage in range(description["forests"]):
        prefix, last = f"forest.{stage}.", stage == description["forests"] - 1
        links, packed = take(prefix + "links", np.int32, None), take(prefix + "patches", np.uint8, None, 32)
        leaf_patches = take(prefix + "leaf_patches", np.int32, None)
        forest = Forest(
            take(prefix + "features", np.int8, None, 2, 4),
            take(prefix + "tests", np.int16, len(links), 2),
            links,
            leaf_patches,
            np.stack([packed >> 4, packed & 15], axis=2).reshape(-1, 64),
            take(prefix + "votes", np.float16, len(leaf_patches), len(names) * last, 4),
        )
        _check_forest(forest, box, len(labels))
        forests.append(forest)
    _require(bool(forests), "it has no forest")
    return Cascade(box, tuple(forests), labels, roles, names)


def unpack_locator(contents: Contents, box: Roi) -> Locator:
    description, take = contents.description, partial(checked_array, contents)
    sizes = tuple(map(float, description["search_sizes"]))
    _require(0 < len(sizes) <= 8 and _within(np.array(sizes) / box.size, 0.1, 10), "its sizes are wrong")

    networks = []
    for step in range(len(TOLERANCES)):
        layers = [take(f"locator.{step}.{i}", np.float16, None, None) for i in range(description["layers"])]
        joined = all(len(after) == before.shape[1] + 1 for before, after in pairwise(layers))
        _require(
            joined and (len(layers[0]), layers[-1].shape[1]) == (INPUTS + 1, OUTPUTS), "its locator is wrong"
        )
        networks.append(Perceptron(tuple(layer.astype(np.float32) for layer in layers)))
    return Locator(tuple(networks), sizes)


def _check_forest(forest: Forest, box: Roi, regions: int) -> None:
    links, inner = forest.links, np.flatnonzero(forest.links >= 0)
    onward = bool((links[inner] > inner).all())  # so that no descent can loop
    _require(
        len(links) >= TREES and onward and _within(links, -len(forest.leaf_patches), len(links) - 2),
        "a tree is broken",
    )
    _require(_within(forest.tests[:, 0], 0, len(forest.features) - 1), "a node tests no feature")
    _require(_within(forest.features[..., 0], 0, channel_count(regions) - 1), "a feature reads no channel")
    reach = box.reach * box.spread
    _require(_within(forest.features[..., 1:], -reach, reach), "a feature reaches too far")
    _require(_within(forest.leaf_patches, 0, len(forest.patches) - 1), "a leaf has no patch")
    _require(_within(forest.patches & (EDGE - 1), 0, regions), "a patch holds an unknown label")


def _within(values: np.ndarray, low: Any, high: Any) -> bool:
    return bool(((low <= values) & (values <= high)).all())


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
