import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image as Picture
from PIL import ImageDraw
from scipy import ndimage

import sonofuse as sf
from benchmarks import tissue as benchmark
from sonofuse.cli import main
from sonofuse.filters.apex import find_apex
from sonofuse.filters.resample import resample
from sonofuse.tissue.context.posterior import classify
from sonofuse.tissue.mixture.families import FAMILIES
from sonofuse.tissue.mixture.samples import ABOVE, EXACT, Samples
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
    context, previous = scene.surroundings.context(scene.scale, mixture.means), 0
    for grey in range(0, 256, 17):
        volume = np.full(scene.grey.shape, grey, np.uint8)
        probability = classify(volume, scene.cone, context, scene.scale, mixture, 1)[0]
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
    result = sf.characterize(image)
    context = scene.surroundings.context(scene.scale, result.mixture.means)
    assert context.factors.max() > 1
    to_fine = np.vstack([np.c_[np.diag(context.factors), (context.factors - 1) / 2], [0, 0, 0, 1]])
    coarse = sf.Grid.from_affine(context.fields[:, :, 1].shape[::-1], image.grid.affine @ to_fine)
    expected = resample(context.fields[:, :, 1], coarse, image.grid, outside=None) * scene.cone
    assert expected[scene.cone].std() > 0.1
    assert abs(result.confidence.volume - expected).max() < 1e-3


def test_the_samples_count_each_value_after_gain(rng):
    values, gains = rng.gamma(8, 11, 20_000).clip(0, 150).round(), rng.uniform(0.5, 2, 20_000)
    priors = rng.dirichlet((1, 1), 20_000)
    samples, rows = Samples.from_context(values, gains, priors)
    counts, exact = samples.counts.sum(0), samples.sides == EXACT
    assert (counts[exact].sum(), counts[samples.sides == ABOVE].sum()) == (
        (values < 150).sum(),
        (values == 150).sum(),
    )
    assert counts[exact] @ samples.values[exact] == pytest.approx((values / gains)[values < 150].sum())
    assert samples.counts.sum(1) @ rows == pytest.approx(priors.sum(0))


def b_mode(envelope):
    return (255 + 255 / 55 * 20 * np.log10(envelope / 400 + 1e-9)).clip(0, 255).round().astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "scale"),
    [("linear envelope", "linear"), ("16-bit with an offset", "compressed"), ("decibels", "decibels")],
)
def test_the_map_does_not_depend_on_the_scale(name, scale, rng):
    grey = b_mode(heart(rng, blood=50))
    plain, other = sf.characterize(grey), sf.characterize(benchmark.SCALES[name](grey))
    assert (plain.scale, other.scale) == ("compressed", scale)
    assert abs(other.probability.array - plain.probability.array)[CONE].mean() < 0.01
    amplitudes = 90 / 50 if scale != "compressed" else plain.mixture.means[1] / plain.mixture.means[0]
    assert other.mixture.means[1] / other.mixture.means[0] == pytest.approx(amplitudes, rel=0.05)


def test_a_mixture_of_stored_values_keeps_their_offset(rng):
    image = 32768 + b_mode(heart(rng)).astype(np.uint16)
    result = sf.characterize(image, mixture=sf.Mixture("gaussian").fit(image[CONE]))
    assert result.probability.array[WALL].mean() > 0.97
    assert result.probability.array[CAVITY].mean() < 0.02


def test_the_brightest_echoes_of_real_images_are_never_blood(data):
    for path in sorted((data / "camus/train").glob("*_ED.png"))[::24]:
        grey = sf.read(path).array
        smooth = ndimage.gaussian_filter(grey.astype(float), 2)
        bright = smooth > np.quantile(smooth[grey > 0], 0.98)
        assert (sf.characterize(path).probability.array[bright] > 0.5).mean() > 0.99, path.name


def test_a_leaflet_two_pixels_thick_survives(rng):
    leaflet = CAVITY & (abs(Y - 124.5) < 1)
    probability = sf.characterize(heart(rng) * np.where(leaflet, 90 / 25, 1)).probability.array
    assert probability[leaflet].mean() > 0.7
    assert probability[CAVITY & (abs(Y - 124.5) > 4)].mean() < 0.02


@pytest.mark.parametrize("grain", [0, 1.5])
def test_even_speckle_is_one_class(grain, rng):
    envelope = np.hypot(*(ndimage.gaussian_filter(rng.normal(size=CONE.shape), grain) for _ in range(2)))
    result = sf.characterize(envelope * np.exp(-DEPTH / 200) * CONE, map_class=2)
    assert (result.labels.array == CONE).all()
    assert "One class" in repr(result)


def test_a_volume_of_thin_walls_is_not_taken_for_even_speckle(rng):
    z, y, x = np.indices((80, 80, 80))
    cone, walls = np.hypot(x - 40, y - 40) < 0.48 * z, (z + x) % 8 < 4
    echo = (np.where(walls, 150, 50) * rng.gamma(20, 0.05, z.shape)).clip(1, 255).astype(np.uint8) * cone
    result = sf.characterize(echo, spacing=(1, 1, 1))
    assert result.mixture.classes == 2
    assert result.probability.array[cone & ((z + x) % 8 == 6)].mean() < 0.2


def test_calipers_and_text_are_unknown(rng):
    grey, ink = (
        b_mode(ndimage.gaussian_filter(heart(rng, blood=5, tissue=30), 0.7) * CONE),
        Picture.new("1", (280, 240)),
    )
    draw = ImageDraw.Draw(ink)
    draw.line([(134, 120), (146, 120), (140, 120), (140, 114), (140, 126)], 1)
    draw.point([(140 + 4 * i, 126 + 5 * i) for i in range(1, 9)], 1)
    draw.text((100, 185), "LVID 4.5 cm", 1, font_size=13)
    drawn = np.array(ink)
    result = sf.characterize(np.where(drawn, 255, grey))
    assert (result.probability.array[drawn] == 0.5).all()
    assert not (result.labels.array[drawn].any() or result.confidence.array[drawn].any())
    assert result.labels.array[CONE & ~ndimage.binary_dilation(drawn, iterations=6)].all()


def test_two_cones_have_no_one_apex_and_still_a_map(rng):
    z, y, x = np.mgrid[:72, :72, :72]
    cones = (np.hypot(y - 36, x - 36) < 0.45 * z) | (np.hypot(y - 36, z - 40) < 0.45 * x)
    radius = np.sqrt((z - 42) ** 2 + (y - 36) ** 2 + (x - 40) ** 2)
    result = sf.characterize(b_mode(np.where(radius < 11, 30, 90) * rng.gamma(8, 1 / 8, cones.shape) * cones))
    assert result.probability.volume[radius < 9].mean() < 0.05
    assert result.probability.volume[cones & (radius > 13)].mean() > 0.9
    assert result.confidence.volume[~ndimage.binary_dilation(cones, iterations=2)].max() < 0.1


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


def test_a_mixture_from_plain_values_is_applied_in_context(rng):
    image = heart(rng, blood=35)
    mixture = sf.Mixture("gaussian").fit(np.append(image[CAVITY], image[WALL][: CAVITY.sum()]))
    probability = sf.characterize(image, mixture=mixture).probability.array
    assert mixture.predict(image[WALL]).mean() < 0.95
    assert probability[WALL].mean() > 0.98
    assert probability[CAVITY].mean() < 0.02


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


def test_memory_does_not_grow_with_the_frames(tmp_path, monkeypatch):
    monkeypatch.setenv("SONOFUSE_THREADS", "1")  # or the peak depends on how the threads overlap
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
        (lambda image: image * np.sin(Y), {}, "negative"),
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
    assert figures["balanced accuracy"] >= 0.845
    assert figures["calibration error in the cone"] <= 0.027


def test_real_images_map_alike_on_every_scale(data):
    plain, *others = (
        benchmark.camus_accuracy(data, stride=13, stored=stored)["balanced accuracy"]
        for stored in (np.asarray, *benchmark.SCALES.values())
    )
    assert others == pytest.approx([plain] * 4, abs=0.015)


def test_real_screens_and_leaflets(data):
    means = list(benchmark.screens(data).values())
    assert min(means[::2]) > 0.7
    assert max(means[1::2]) < 0.3
    assert min(benchmark.leaflets(data).values()) > 0.5


def test_real_calipers_cast_no_beam_and_an_mr_is_noted(data):
    blank = sf.characterize(data / "formats/dicom/OBXXXX1A.dcm")
    assert not blank.labels.array[180:400, 400:560].any()
    assert "no speckle" in repr(sf.characterize(data / "acdc/train/patient001_ED.nii.gz"))
