from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import ndimage

import sonofuse as sf
from sonofuse.models.forest.examples import boundaries, dilate_cavity


def cup(seed):
    """A 2D image of a cavity (5) in a wall (7), its labels, and the cavity's tip."""
    rng = np.random.default_rng(seed)
    (cx, cy), (a, b) = rng.uniform(42, 54, 2), rng.uniform((10, 28), (15, 36))
    y, x = np.indices((96, 96))
    labels = np.zeros((96, 96), np.uint8)
    for label, grow in (7, 6), (5, 0):
        labels[(((x - cx) / (a + grow)) ** 2 + ((y - cy - 15) / (b + grow)) ** 2 < 1) & (y < cy + 15)] = label
    image = np.choose((labels > 0).astype(int) + (labels == 7), [90, 20, 170]) + rng.normal(
        0, 12, labels.shape
    )
    return image.astype(np.float32), labels, (cx, cy + 15 - b, 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    for seed in range(12):
        image, labels, tip = cup(seed)
        sf.write(sf.Image.from_array(image, 1), folder / f"{seed}.nrrd")
        sf.write(sf.Image.from_array(labels, 1), folder / f"{seed}_gt.nrrd")
        sf.write(sf.PointSet([tip], ("Tip",)), folder / f"{seed}.mrk.json")
    rows = "".join(f"{n}.nrrd,{n}_gt.nrrd,{n}.mrk.json\n" for n in range(12))
    (folder / "train.csv").write_text(f"image,labels,landmarks\n{rows}")
    return folder


def test_a_2d_model_learns_the_chosen_edges_and_the_given_landmark(folder):
    sf.train(folder / "train.csv", out=folder / "model", labels="5", resolution=1, effort=0.1)
    model = sf.load_model(folder / "model")
    assert (model.labels, model.box.resolution, model.landmark_names) == ((5, 7), 1, ("tip",))
    image, labels, tip = cup(99)
    edges = sf.edge_map(sf.Image.from_array(image, 1), model).array
    cavity = boundaries(labels[None] == 5)[0]
    assert edges[cavity].mean() > 0.5
    assert edges[boundaries(labels[None])[0] & ~ndimage.binary_dilation(cavity, iterations=3)].mean() < 0.05
    assert np.linalg.norm(sf.find_landmarks(sf.Image.from_array(image, 1), model).positions - tip) < 3


def test_the_model_does_not_depend_on_threads_or_the_executor(folder, monkeypatch):
    options = {"resolution": 2, "effort": 0.01}
    with ThreadPoolExecutor(3) as executor:
        first = sf.train(folder / "train.csv", executor=executor, **options)
    monkeypatch.setenv("SONOFUSE_THREADS", "1")
    assert sf.train(folder / "train.csv", **options).fingerprint == first.fingerprint


def test_dilation_is_in_millimetres():
    regions = np.zeros((5, 9, 21), np.uint8)
    regions[2, 4, 10] = 2
    grown = dilate_cavity(regions, sf.Grid((21, 9, 5), (0.5, 1, 4)), 2, 2.0)
    assert (grown[2, 4].sum(), grown[2, :, 10].sum(), grown[:, 4, 10].sum()) == (18, 10, 2)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("gone.nrrd,1_gt.nrrd", {}, "line 3: .*gone.nrrd does not exist"),
        ("1.nrrd,", {}, "line 3: labels is blank"),
        ("blank.nrrd,1_gt.nrrd", {}, "line 3: .*constant"),
        ("1.nrrd,blank.nrrd", {}, "line 3: .*(labels nothing|empty)"),
        ("1.nrrd,1.nrrd", {}, "line 3: .*label"),
        ("1.nrrd,1_gt.nrrd,1.mrk.json", {}, "line 3: its landmarks"),
        ("1.nrrd,1_gt.nrrd", {"labels": "5,6"}, "Choose from 5, 7"),
        ("1.nrrd,1_gt.nrrd", {"resolution": 0}, "resolution must be"),
        ("1.nrrd,1_gt.nrrd", {"out": "1.nrrd"}, "is an input"),
    ],
)
def test_bad_rows_and_options_are_named(folder, row, options, message, monkeypatch):
    monkeypatch.chdir(folder)
    sf.write(sf.Image.from_array(np.zeros((96, 96), np.uint8), 1), "blank.nrrd")
    (folder / "bad.csv").write_text(f"image,labels,landmarks\n0.nrrd,0_gt.nrrd\n{row}\n")
    with pytest.raises(sf.InputError, match=message):
        sf.train("bad.csv", **options)
