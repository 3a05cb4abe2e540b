import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import sonofuse as sf
from benchmarks import tissue as benchmark
from sonofuse.cli import main
from sonofuse.filters.apex import find_apex
from sonofuse.filters.resample import resample
from sonofuse.tissue.context import spatial
from sonofuse.tissue.mixture.families import FAMILIES
from sonofuse.tissue.recording import EchoFrame

Y, X = np.mgrid[:240, :280]
DEPTH, ANGLE, RADIUS = np.hypot(Y, X - 140), np.arctan2(X - 140, Y), np.hypot(Y - 125, X - 140)
CONE = (DEPTH < 235) & (abs(ANGLE) < 0.6)
CAVITY, WALL = RADIUS < 32, CONE & (RADIUS > 48)


def heart(rng, blood=25, tissue=90, radius=40):
    """A simulated round cavity in a sector of tissue."""
    return np.where(radius > RADIUS, blood, tissue) * rng.gamma(8, 1 / 8, CONE.shape) * CONE


@pytest.mark.parametrize("family", FAMILIES)
def test_gain_that_hides_the_classes_is_removed(family, rng):
    image = heart(rng, blood=40) * np.exp(1 - DEPTH / 110 + X / 500)
    assert image[CAVITY].mean() > image[WALL & (DEPTH > 215)].mean()
    result = sf.characterize(image, family=family)
    assert result.probability.array[WALL].mean() > 0.97
    assert result.probability.array[CAVITY].mean() < 0.02
    assert not result.probability.array[~CONE].any()
    assert result.mixture.means[1] / result.mixture.means[0] == pytest.approx(90 / 40, rel=0.12)


def test_clipping_does_not_bias_the_classes(rng):
    image = heart(rng, tissue=220).clip(0, 255).round().astype(np.uint8)
    assert (image[WALL] == 255).mean() > 0.25
    assert sf.characterize(image).mixture.parameters[1] == pytest.approx({"alpha": 8, "beta": 27.5}, rel=0.08)


@pytest.mark.parametrize("blood", [0, 25])
@pytest.mark.parametrize("turns", [0, 1, 2])
def test_a_cavity_is_blood_and_a_shadow_is_unknown(blood, turns, rng):
    shadow, middle = (
        (120 + margin / 2 < DEPTH) & (abs(ANGLE - 0.42) < 0.11 - margin / 300) for margin in (0, 20)
    )
    result = sf.characterize(np.rot90(heart(rng, blood) * np.where(shadow, 0.03, 1), turns))
    probability, labels, confidence = (
        np.rot90(image.array, -turns) for image in (result.probability, result.labels, result.confidence)
    )
    assert probability[CAVITY].max() < 0.1
    assert (labels[CAVITY] == 1).all()
    assert confidence[CAVITY].min() > 0.9
    assert confidence[middle & CONE].mean() < 0.1
    assert labels[middle & CONE].mean() < 0.1
    assert probability[middle & CONE].mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("family", FAMILIES)
def test_darker_is_never_more_likely_tissue(family, rng):
    # A narrow dark class and a wide bright one, where Bayes' rule alone calls the darkest values tissue.
    image = np.where(RADIUS < 40, rng.gamma(60, 1, CONE.shape), rng.gamma(3, 40, CONE.shape)) * CONE
    scene, mixture = (
        EchoFrame(sf.Image.from_array(image), None),
        sf.characterize(image, family=family).mixture,
    )
    context, previous = scene.context(mixture.levels), 0
    for value in 0, 5, 20, 45, 60, 100, 250, 2000:
        volume = np.full(scene.voxels.shape, value, np.float32)
        probability = spatial.classify(volume, scene.cone, context, mixture, 1)[0]
        assert (probability >= previous - 1e-6).all()
        previous = probability
    assert previous.max() > 0.9


def test_three_classes_are_found_and_any_can_be_mapped(rng):
    truth = np.digitize(RADIUS, (40, 75))
    image = np.array([15, 60, 180])[truth] * rng.gamma(12, 1 / 12, CONE.shape) * CONE
    result = sf.characterize(image, classes="auto", map_class=2)
    assert result.mixture.means == pytest.approx([15, 60, 180], rel=0.2)
    assert (result.labels.array == truth + 1)[CONE].mean() > 0.95
    assert result.probability.array[CONE & (truth == 1)].mean() > 0.85
    assert abs(sum(result.posterior(k).array for k in (1, 2, 3)) - CONE).max() < 1e-5


@pytest.mark.parametrize("paper", [False, True])
def test_masked_and_unmeasured_voxels_change_nothing(paper, rng):
    image, mask = heart(rng), (X < 170)
    options = {"paper": paper, "subsample": 1}
    plain = sf.characterize(image, mask=mask, **options).probability.array
    assert not plain[~mask].any()
    assert (
        plain == sf.characterize(image * np.where(mask, 1, 2), mask=mask, **options).probability.array
    ).all()
    holed = sf.characterize(np.where(RADIUS < 9, np.nan, image), **options)
    assert not holed.labels.array[RADIUS < 9].any()
    assert holed.probability.array[WALL].mean() > 0.9


def test_the_maps_are_the_coarse_fields_interpolated(rng):
    z, y, x = np.mgrid[:150, :150, :150]
    cone = np.maximum(abs(y - 75), abs(x - 75)) < 0.9 * z
    image = sf.Image.from_array(
        (rng.gamma(9, np.where(z + x < 170, 12, 3)) * cone).astype(np.float32), (1, 1, 2.5)
    )
    scene = EchoFrame(image, None)
    context = scene.context(2)
    assert context.factors.max() > 1
    to_fine = np.vstack([np.c_[np.diag(context.factors), (context.factors - 1) / 2], [0, 0, 0, 1]])
    coarse = sf.Grid.from_affine(context.level.shape[::-1], image.grid.affine @ to_fine)
    expected = resample(context.confidence, coarse, image.grid, outside=None) * scene.cone
    assert expected[scene.cone].std() > 0.1
    assert abs(sf.characterize(image).confidence.volume - expected).max() < 1e-3


def test_the_tally_counts_each_sampled_voxel_after_gain(rng):
    scene = EchoFrame(sf.Image.from_array(heart(rng).clip(0, 150).round()), None)
    context = scene.context(2)
    scale = spatial.Scale.from_volume(scene.voxels, scene.cone, context)
    counts = spatial.tally(scene.voxels, scene.cone, 3, context, scale)
    sampled = context.core & (np.arange(CONE.size).reshape(CONE.shape) % 3 == 0)
    values, gains = scene.voxels[sampled], context.gain[sampled]
    assert counts[:, :-1].sum((1, 2)).tolist() == [0, (values < 150).sum(), (values == 150).sum()]
    assert counts[1, -1].sum() == pytest.approx((values / gains)[values < 150].sum(), rel=1e-4)


def test_the_apex_is_found_in_any_orientation(data):
    cone = sf.read(data / "echo3d" / "TTE.mhd").volume[::2, ::2, ::2] > 1
    apex, known = find_apex(cone.transpose(1, 2, 0)[..., ::-1], sf.Grid((104, 104, 112)))
    assert known
    assert apex == pytest.approx([102, 52, 55], abs=4)


@pytest.mark.parametrize("paper", [False, True])
def test_a_result_loads_back_and_its_mixture_applies_elsewhere(paper, tmp_path, rng):
    image = sf.Image.from_array(heart(rng), (0.3, 0.4))
    result = sf.characterize(image, paper=paper, subsample=1, threshold=0)
    result.save(tmp_path, posteriors=True)
    loaded = sf.Tissue.load(tmp_path)
    assert repr(loaded) == repr(result)
    assert (loaded.posterior(1).volume == result.posterior(1).volume).all()
    assert sitk.ReadImage(tmp_path / "tissue.nii.gz").GetSpacing() == pytest.approx((0.3, 0.4))
    all_tissue = sf.characterize(heart(rng, radius=0), mixture=tmp_path / "mixture.json", paper=paper)
    assert all_tissue.probability.array[CAVITY].mean() > 0.9
    assert all_tissue.mixture.parameters == result.mixture.parameters


def test_a_mixture_from_plain_values_maps_in_order(rng):
    mixture = sf.Mixture("gaussian").fit(np.append(rng.normal(60, 8, 5000), rng.normal(110, 45, 5000)))
    image = heart(rng)
    probability = sf.characterize(image, mixture=mixture).probability.array[CONE]
    assert mixture.predict_proba([10])[0, 1] > 0.9
    assert np.diff(probability[np.argsort(image[CONE])]).min() > -1e-6


def beating(frames):
    def frame(index):
        radius = 40 * (index % 3 != 1)  # one frame in three holds no blood at all
        return sf.Image.from_array(heart(np.random.default_rng(index), radius=radius) * (index != 5))

    return replace(frame(0), frames=frames, load_frame=frame)


def test_classes_keep_their_meaning_through_a_sequence(tmp_path):
    sf.characterize(beating(6)).save(tmp_path)
    maps = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "tissue.nii.gz"))[:, 0]
    assert maps[:, CAVITY].mean(1) == pytest.approx([0, 1, 0, 0, 1, 0], abs=0.03)
    assert maps[:, WALL].mean(1) == pytest.approx([1, 1, 1, 1, 1, 0], abs=0.03)


def test_memory_does_not_grow_with_the_frames(tmp_path):
    peaks = []
    for frames in 7, 7, 21:
        tracemalloc.start()
        sf.characterize(beating(frames)).save(tmp_path, report=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.15 * peaks[1]


def test_threads_do_not_change_the_map(monkeypatch, rng):
    image, maps = heart(rng), []
    for threads in "13":
        monkeypatch.setenv("SONOFUSE_THREADS", threads)
        maps.append(sf.characterize(image).probability.volume)
    assert (maps[0] == maps[1]).all()


def test_regions_report_coverage_and_probability(rng):
    image, labels = heart(rng), CAVITY + 2 * (Y > 200)
    cavity, floor = sf.region_statistics(image, labels, tissue=sf.characterize(image))
    assert (cavity["coverage"], cavity["tissue_probability"]) == pytest.approx((1, 0), abs=0.01)
    assert (floor["coverage"], floor["tissue_probability"]) == pytest.approx((CONE[201:].mean(), 1), abs=0.01)


def test_the_command_ranks_all_families(tmp_path, rng, capsys):
    sf.write(heart(rng), tmp_path / "echo.nii.gz")
    options = [
        "--paper",
        "--subsample",
        "1",
        "--threshold",
        "0",
        "--family",
        "all",
        "--out",
        tmp_path / "out",
    ]
    with pytest.raises(SystemExit, match="0"):
        main(["tissue", tmp_path / "echo.nii.gz", *options])
    loaded = sf.TissueComparison.load(tmp_path / "out")
    assert next(iter(loaded)) == "gamma"
    assert repr(loaded) in capsys.readouterr().out
    assert [loaded[family].mixture.family for family in FAMILIES] == list(FAMILIES)


def test_a_fit_that_did_not_converge_says_so(tmp_path, rng):
    result = sf.characterize(heart(rng), max_iterations=1)
    result.save(tmp_path)
    assert json.loads((tmp_path / "result.json").read_text())["converged"] is False
    assert "did not converge" in repr(result)
    assert "did not converge" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (np.ones_like, {}, "constant"),
        (lambda image: image - image.mean(), {}, "negative"),
        (np.copy, {"threshold": 1e6}, "lower the threshold"),
        (np.copy, {"threshold": 1e6, "paper": True}, "lower the threshold"),
        (np.copy, {"mask": np.zeros(CONE.shape)}, "empty"),
        (np.copy, {"mask": ~CONE}, "widen the mask"),
        (np.copy, {"map_class": 0}, "1 .the darkest"),
        (np.copy, {"classes": "many"}, "whole number"),
        (np.copy, {"subsample": 0}, "subsample"),
    ],
)
def test_bad_input_names_its_cause(change, options, cause, rng):
    with pytest.raises(sf.InputError, match=cause):
        sf.characterize(change(heart(rng)), **options)


def test_the_paper_is_reproduced(data):
    difference, *gains = benchmark.tte_paper(data).values()
    assert difference < 0.002
    assert min(gains) > -0.001


def test_the_default_is_right_on_the_tte(data):
    dark, septum, cavity = benchmark.tte_default(data).values()
    assert (dark < 0.05, septum > 0.7, cavity < 0.2) == (True, True, True)


def test_the_default_is_right_on_camus(data):
    figures = benchmark.camus_accuracy(data)
    assert figures["balanced accuracy"] >= 0.82
    assert figures["calibration error in the cone"] < 0.05
