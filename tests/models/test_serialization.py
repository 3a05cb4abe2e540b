import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import sonofuse as sf
from sonofuse.core.modality import MODALITIES
from sonofuse.models.catalogue import WEIGHTS
from sonofuse.models.serialization import write_contents


@pytest.fixture(scope="module")
def model():
    return sf.load_model("ct")


@pytest.mark.parametrize("name", MODALITIES)
def test_bundled_models_are_small_and_survive_a_round_trip(name, tmp_path):
    sf.load_model(name).save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == (WEIGHTS / f"{name}.safetensors").read_bytes()
    assert (tmp_path / "copy").stat().st_size < 10_000_000


def test_any_damage_is_refused_or_harmless(model, tmp_path, rng):
    path = tmp_path / "model"
    model.save(path)
    whole, refused = path.read_bytes(), 0
    for trial in range(60):
        damaged = bytearray(whole[: rng.integers(1, len(whole))] if trial % 6 == 0 else whole)
        damaged[rng.integers(min(len(damaged), 3000 if trial % 2 else len(whole)))] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            assert sf.load_model(path).fingerprint == model.fingerprint
        except sf.InputError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > 55


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("forest.0.links", 0, 0),
        ("forest.0.links", 0, 2**30),
        ("forest.0.links", -1, -(2**30)),
        ("forest.0.tests", (0, 0), 5000),
        ("forest.0.tests", (0, 0), -1),
        ("forest.0.features", (0, 0, 0), 100),
        ("forest.0.features", (0, 1, 2), -128),
        ("forest.0.leaf_patches", 0, 2**30),
        ("network.2", (0, 0), np.nan),
        ("forest.0.votes", (0, 0, 0), np.nan),
        ("locator.1.0", (0, 0), np.inf),
        ("support", None, np.ones((4, 4), bool)),
        ("forest.0.patches", None, np.zeros((9, 16), np.uint8)),
        ("locator.0.0", None, np.zeros((9, 320), np.float16)),
        ("labels", None, list(range(1, 10))),
        ("roles", None, [9, 1, 1]),
        ("resolution", None, 0),
        ("search_sizes", None, [1e-9]),
        ("forests", None, 0),
    ],
)
def test_a_wrong_model_with_a_right_checksum_never_reaches_a_kernel(model, name, index, value, tmp_path):
    _, description, arrays = contents = model.to_contents()
    if index is None:
        (arrays if name in arrays else description)[name] = value
    else:
        arrays[name] = arrays[name].copy()
        arrays[name][index] = value
    write_contents(contents, tmp_path / "model")
    with pytest.raises(sf.InputError, match="damaged") as raised:
        sf.load_model(tmp_path / "model")
    assert "checksum" not in str(raised.value)


def test_a_patch_holds_no_label_that_the_model_lacks(tmp_path):
    contents = sf.load_model("ct").to_contents()
    contents.description["labels"] = [1, 2, 3, 4]
    contents.arrays["forest.0.features"] = contents.arrays["forest.0.features"].clip(max=7)
    write_contents(contents, tmp_path / "model")
    with pytest.raises(sf.InputError, match="unknown label"):
        sf.load_model(tmp_path / "model")


def test_other_versions_and_missing_files_are_named(tmp_path):
    save_file({"a": np.zeros(1)}, tmp_path / "newer", {"sonofuse": json.dumps({"format_version": 99})})
    with pytest.raises(sf.InputError, match="Upgrade sonofuse"):
        sf.load_model(tmp_path / "newer")
    with pytest.raises(sf.InputError, match="us, ct or mr"):
        sf.load_model("mri")
