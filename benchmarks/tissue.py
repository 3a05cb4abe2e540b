"""The measured figures of tissue and speckle maps. Each function returns a flat table of numbers.

Run it alone with `python -m benchmarks.tissue`.
"""

import io
import tempfile
import time
from functools import partial

import numpy as np
from PIL import Image as Picture

import sonofuse as sf
from benchmarks.pairs import DATA
from benchmarks.processes import best_time, run_process
from benchmarks.tables import print_table
from sonofuse.tissue.mixture.families import FAMILIES

AUTHORS_LOG_LIKELIHOODS = {"gaussian": -4.7087, "rayleigh": -4.9451, "gamma": -4.7841, "gengamma": -4.7842}
# Boxes (z, y, x) of the TTE, model-labelled from its grey levels.
SEPTUM, CAVITY = np.s_[70:120, 105:120, 128:138], np.s_[80:125, 102:122, 92:112]
# Model-labelled boxes (left, right, top, bottom) in the septum and in the left ventricle of each screen.
# The two-chamber view has no septum, so its box is in the inferior wall.
SCREENS = {
    "a2ch-full": ((345, 367, 220, 320), (385, 440, 270, 340)),
    "a4ch-lv": ((362, 378, 290, 400), (405, 470, 220, 350)),
    "a5ch-full": ((345, 367, 205, 285), (405, 455, 230, 310)),
    "plax-full-la": ((255, 295, 176, 190), (230, 300, 215, 250)),
    "plax-full-lv": ((370, 440, 290, 335), (420, 510, 380, 430)),
    "plax-full-out": ((345, 385, 200, 218), (275, 340, 240, 265)),
    "psax-lv-base": ((425, 470, 258, 280), (420, 500, 325, 365)),
    "psax-lv-mid": ((335, 355, 295, 360), (375, 425, 290, 350)),
}
# Model-labelled lines (x, y) along the closed mitral leaflets that the calibrated CAMUS images show.
LEAFLETS = {
    "patient0002_2CH_ED": [(340, 701), (352, 698), (368, 687), (385, 681), (398, 680)],
    "patient0002_2CH_ES": [(338, 639), (358, 640), (378, 634), (400, 632)],
    "patient0002_4CH_ES": [(318, 674), (335, 678), (350, 684)],
    "patient0003_2CH_ED": [(330, 645), (350, 625), (370, 616)],
    "patient0003_4CH_ES": [(322, 615), (340, 610), (355, 622), (370, 611)],
    "patient0004_2CH_ED": [(345, 546), (370, 540), (395, 540), (420, 548)],
    "patient0004_2CH_ES": [(328, 492), (342, 490), (358, 492)],
    "patient0004_4CH_ES": [(320, 530), (340, 512), (365, 505), (400, 498)],
    "patient0005_2CH_ED": [(284, 546), (298, 538), (312, 526), (330, 538), (350, 534)],
    "patient0005_2CH_ES": [(278, 508), (295, 500), (320, 505), (345, 510)],
    "patient0005_4CH_ES": [(275, 538), (295, 512), (315, 500), (350, 498), (370, 508)],
}


def _as_jpeg(grey):
    Picture.fromarray(grey).save(file := io.BytesIO(), "JPEG", quality=75)
    return np.array(Picture.open(file))


SCALES = {
    "linear envelope": lambda grey: 10 ** (grey / 255 * 55 / 20) * (grey > 0),
    "16-bit with an offset": lambda grey: 32768 + 128 * grey.astype(np.uint16),
    "decibels": lambda grey: grey / 255 * 55 - 55,
    "JPEG": _as_jpeg,
}


def camus_accuracy(data, split="test", stride=1, stored=np.asarray, **options):
    """Myocardium against the blood of the LV and atrium, with each image and both classes weighted equally.

    Labels reach outside the cone, where the map is 0: `balanced accuracy` counts those pixels as errors.
    """
    scores, bins = [], np.zeros((3, 10))
    for path in sorted((data / "camus" / split).glob("*_gt.png"))[::stride]:
        truth, image = sf.read(path).volume, sf.read(path.with_name(path.name.replace("_gt", "")))
        probability = sf.characterize(stored(image.array), **options).probability.volume
        wall, blood, seen = truth == 2, (truth == 1) | (truth == 3), image.volume > 0
        found = probability > 0.5
        scores.append(
            [
                (found[wall].mean() + 1 - found[blood].mean()) / 2,
                (found[wall & seen].mean() + 1 - found[blood & seen].mean()) / 2,
                (np.mean((1 - probability[wall & seen]) ** 2) + np.mean(probability[blood & seen] ** 2)) / 2,
            ]
        )
        for region, label in (wall & seen, 1), (blood & seen, 0):
            values = probability[region]
            for row, weights in zip(bins, (1, values, label), strict=True):
                row += np.histogram(values, 10, (0, 1), weights=np.ones(len(values)) * weights)[0] / len(
                    values
                )
    names = "balanced accuracy", "balanced accuracy in the cone", "Brier score in the cone"
    calibration = abs(bins[1] - bins[2]).sum() / bins[0].sum()
    return dict(zip(names, np.mean(scores, axis=0), strict=True)) | {
        "calibration error in the cone": calibration
    }


def camus_scales(data, **options):
    """The same images on other scales, where black to white spans 55 dB, and by the paper's method."""
    runs = {name: {"stored": stored} for name, stored in SCALES.items()}
    return {
        f"{name}, {measure}": value
        for name, run in (runs | {"paper": {"paper": True, "subsample": 1}}).items()
        for measure, value in camus_accuracy(data, **run, **options).items()
    }


def screens(data):
    """The mean probability in each screen's boxes."""
    figures = {}
    for name, boxes in SCREENS.items():
        probability = sf.characterize(data / "screens" / f"{name}.png").probability.array
        for part, (left, right, top, bottom) in zip(("septum", "cavity"), boxes, strict=True):
            figures[f"{name}, {part}"] = probability[top:bottom, left:right].mean()
    return figures


def leaflets(data):
    """The mean probability along each leaflet."""
    figures = {}
    for name, points in LEAFLETS.items():
        path = data / "camus" / "calibrated" / name.partition("_")[0] / f"{name}.nii.gz"
        x, y = np.transpose(points)
        columns = np.arange(x[0], x[-1] + 1)
        rows = np.interp(columns, x, y).round().astype(int)
        figures[f"{name}, leaflet"] = sf.characterize(path).probability.array[rows, columns].mean()
    return figures


def tte_default(data):
    """Mean probabilities of tissue, for the family that does worst at each."""
    echo = sf.read(data / "echo3d" / "TTE.mhd")
    dark = (echo.volume >= 1) & (echo.volume <= 30)
    maps = (result.probability.volume for result in sf.characterize(echo, family="all").values())
    means = np.array([[p[dark].mean(), p[SEPTUM].mean(), p[CAVITY].mean()] for p in maps])
    return {
        "grey levels 1 to 30": means[:, 0].max(),
        "septum": means[:, 1].min(),
        "cavity": means[:, 2].max(),
    }


def tte_paper(data):
    """Our plain method against the results of the authors' program."""
    results = sf.characterize(data / "echo3d" / "TTE.mhd", family="all", paper=True)
    theirs = sf.read(data / "echo3d" / "tissueGaussian-TTE.mhd").volume
    figures = {
        "largest difference from the Gaussian map": abs(results["gaussian"].probability.volume - theirs).max()
    }
    ours = {row["family"]: row["log_likelihood"] for row in results.ranking}
    return figures | {
        f"{name} log-likelihood less theirs": ours[name] - v for name, v in AUTHORS_LOG_LIKELIHOODS.items()
    }


def speed(data, clock=time.perf_counter):
    """Seconds for fit and map on the TTE, and how many times faster that is than scikit-learn in this run."""
    from sklearn.mixture import GaussianMixture

    def peer(volume):
        values = volume.reshape(-1, 1)
        GaussianMixture(2, random_state=0).fit(values[::100]).predict_proba(values)

    echo = sf.read(data / "echo3d" / "TTE.mhd")
    jitter = np.random.default_rng(0).random(echo.grid.shape, np.float32) - 0.5  # so that values are distinct
    floats = sf.Image(echo.volume + jitter * (echo.volume > 0), echo.grid)
    figures = {}
    for kind, image in ("8-bit", echo), ("float32", floats):
        figures[f"scikit-learn, {kind}, s"] = theirs = best_time(
            partial(peer, image.volume.astype(np.float32)), 2, clock
        )
        for method, paper in ("paper", True), ("default", False):
            runs = [partial(sf.characterize, image, family=family, paper=paper) for family in FAMILIES]
            ours = max(best_time(run, 5 if paper else 2, clock) for run in runs)
            figures[f"{method}, {kind}, slowest family, s"] = ours
            figures[f"{method}, {kind}, times faster"] = theirs / ours
    return figures


def whole_process(data):
    """Seconds and peak memory of whole commands on the TTE, with every output, once kernels are compiled."""
    figures = {}
    commands = ["tissue"], ["tissue", "--paper", "--family", "all"], ["speckle", "--dynamic-range", "60"]
    for command, *options in commands:
        with tempfile.TemporaryDirectory() as out:
            runs = [
                run_process(command, data / "echo3d" / "TTE.mhd", "--out", out, *options) for _ in range(3)
            ]
        name = " ".join([command, *options])
        figures[f"{name}, s"], figures[f"{name}, MB"] = min(runs)
    return figures


def window_cost(data, clock=time.perf_counter):
    """Seconds for the speckle maps of the mouse liver's RF, by the window's width."""
    rf = sf.read(data / "rf" / "MouseLiverRF.mha")
    return {
        f"{mm} mm, s": best_time(partial(sf.speckle, rf, rf=True, window=mm), 3, clock) for mm in (0.3, 1, 5)
    }


def window_recovery(window=31):
    """The median and the quartiles of the maps of simulated speckle, whose pixels are independent."""
    rng, shape, figures = np.random.default_rng(0), (800, 800), {}

    def record(name, volume):
        for statistic, share in ("lower quartile", 0.25), ("median", 0.5), ("upper quartile", 0.75):
            figures[f"{name}, {statistic}"] = np.quantile(volume[0, window:-window, window:-window], share)

    for m in 0.5, 1, 3:
        maps = sf.speckle(np.sqrt(rng.gamma(m, 4 / m, shape)), window=window)
        record(f"m = {m}", maps.nakagami_m.volume)
        record(f"Ω = 4 at m = {m}", maps.nakagami_omega.volume)
    for alpha, k in (1, 0), (2, 1), (5, 1), (5, 2):
        diffuse = np.sqrt(rng.gamma(alpha, 1 / alpha, shape)) * rng.normal(size=(2, *shape))
        maps = sf.speckle(np.hypot(k + diffuse[0], diffuse[1]), window=window)
        record(f"α = {alpha} at k = {k}", maps.hk_alpha.volume)
        record(f"k = {k} at α = {alpha}", maps.hk_k.volume)
    return figures


def main():
    accuracies = camus_accuracy, camus_scales, screens, leaflets, tte_default, tte_paper
    measures = *accuracies, speed, whole_process, window_cost
    figures = [*(measure(DATA) for measure in measures), window_recovery()]
    print_table(
        "Tissue",
        ({"Measure": name, "Value": f"{value:.4g}"} for part in figures for name, value in part.items()),
    )


if __name__ == "__main__":
    main()
