"""The measured figures of tissue and speckle maps. Each function returns a flat table of numbers.

Run it alone with `python -m benchmarks.tissue`.
"""

import tempfile
import time
from functools import partial

import numpy as np

import sonofuse as sf
from benchmarks.pairs import DATA
from benchmarks.processes import best_time, run_process
from benchmarks.tables import print_table
from sonofuse.tissue.mixture.families import FAMILIES

AUTHORS_LOG_LIKELIHOODS = {"gaussian": -4.7087, "rayleigh": -4.9451, "gamma": -4.7841, "gengamma": -4.7842}
# Boxes (z, y, x) of the TTE, model-labelled from its grey levels.
SEPTUM, CAVITY = np.s_[70:120, 105:120, 128:138], np.s_[80:125, 102:122, 92:112]


def camus_accuracy(data, split="test", stride=1, **options):
    """Myocardium against the blood of the LV and atrium, with each image and both classes weighted equally.

    Labels reach outside the cone, where the map is 0: `balanced accuracy` counts those pixels as errors.
    """
    scores, bins = [], np.zeros((3, 10))
    for path in sorted((data / "camus" / split).glob("*_gt.png"))[::stride]:
        truth, image = sf.read(path).volume, sf.read(path.with_name(path.name.replace("_gt", "")))
        probability = sf.characterize(image, **options).probability.volume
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
    for options in [], ["--paper", "--family", "all"]:
        with tempfile.TemporaryDirectory() as out:
            runs = [
                run_process("tissue", data / "echo3d" / "TTE.mhd", "--out", out, *options) for _ in range(3)
            ]
        name = " ".join(["tissue", *options])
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
    measures = camus_accuracy, tte_default, tte_paper, speed, whole_process, window_cost
    figures = [*(measure(DATA) for measure in measures), window_recovery()]
    print_table(
        "Tissue",
        ({"Measure": name, "Value": f"{value:.4g}"} for part in figures for name, value in part.items()),
    )


if __name__ == "__main__":
    main()
