"""Writes `format_1.zip`. It must be run with sonofuse as of commit 2a1c4da, and all its data are simulated."""

import json
import shutil
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np

import sonofuse as sf
from sonofuse.filters.resample import resample
from sonofuse.simulation.beating import Heartbeat, sequence_of

ARCHIVE = Path(__file__).absolute().with_name("format_1")


def coarse(image, points, step, nearest=False):
    """Only the ventricle, in large voxels."""
    grid = sf.Grid(tuple((np.ptp(points, axis=0) + 30) // step), (step,) * 3, points.min(axis=0) - 14)
    volume = resample(image.volume, image.grid, grid, nearest=nearest)
    return sf.Image(volume.astype(image.volume.dtype), grid)


def write_small_model(rng):
    """A 2D model of rings. Its locator is very narrow, which keeps the file small."""
    from sonofuse.edges import locator_training

    locator_training._HIDDEN = (12,)
    y, x = np.mgrid[:48, :48]
    for number in range(3):
        radius = np.hypot(y - 22 - number, 1.3 * (x - 24))
        labels = np.select([radius < 9, (radius < 14) & (y < 30)], [1, 2]).astype(np.uint8)
        ring = np.choose(labels, [80, 20, 160]) * rng.gamma(8, 1 / 8, labels.shape)
        sf.write(ring.clip(0, 255).astype(np.uint8), f"ring{number}.png")
        sf.write(labels, f"ring{number}_labels.png")
    Path("rings.csv").write_text(
        "image,labels\n" + "".join(f"ring{n}.png,ring{n}_labels.png\n" for n in range(3))
    )
    model = sf.train("rings.csv", effort=0.3, resolution=1)
    small = sf.train("rings.csv", effort=0.01, resolution=1)
    replace(small, locator=model.locator).save("model.safetensors")


with tempfile.TemporaryDirectory() as folder, chdir(folder):
    write_small_model(np.random.default_rng(0))
    window = {"view": "apical", "half_angle": 38, "flaws": 0.2, "missing_wall": False}
    heart = Heartbeat.draw("ct", np.random.default_rng(4), **window)
    pairs = [heart.at(time).pair for time in (0.1, 0)]
    sf.write(sequence_of([coarse(pair.echo, pairs[1].echo_points, 3.5) for pair in pairs]), "echo.nii.gz")
    sf.write(coarse(heart.scan.image, pairs[1].scan_points, 3.5), "ct.nii.gz")
    sf.write(coarse(heart.scan.labels, pairs[1].scan_points, 3.5, nearest=True), "labels.nii.gz")
    fusion = sf.register(
        "echo.nii.gz", "ct.nii.gz", spacing=3.55, frame=1, track=True, regions="labels.nii.gz"
    )
    fusion.save("fusion")
    tissue = sf.characterize("ring0.png")
    tissue.save("tissue", posteriors=True)
    speckle = sf.speckle("ring0.png", window=9, regions="ring0_labels.png")
    speckle.save("speckle")
    Path("cases.csv").write_text("case,echo\nA,ring0.png\nB,ring1.png\n")
    cohort = sf.batch("cases.csv", "cohort", report=False)
    points = pairs[1].echo_points[:5]
    values = {
        "points": points,
        "echo_to_scan": fusion.echo_to_scan(points),
        "scan_to_echo": fusion.scan_to_echo(points),
        "first_frame": fusion.track[0].echo_to_scan(points),
        "verdict": fusion.verdict,
        "checks": {check.name: check.value for check in fusion.checks},
        "regions": fusion.regions.rows,
        "scan_on_echo": fusion.scan_on_echo.volume[::5, ::5, ::5],
        "edges": sf.edge_map("ring0.png", "model.safetensors").array[::3, ::3],
        "probability": tissue.probability.array[::4, ::4],
        "parameters": tissue.mixture.parameters,
        "nakagami_m": speckle.nakagami_m.array[::4, ::4],
        "speckle_regions": speckle.regions,
        "cohort": [(case.case, case.status) for case in cohort.cases],
    }
    Path("values.json").write_text(json.dumps(values, default=np.ndarray.tolist))
    shutil.make_archive(str(ARCHIVE), "zip")
