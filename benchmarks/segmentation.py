"""`segment` against labelled images. All are real, but for those that say otherwise."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

import sonofuse as sf
from benchmarks.boundaries import labelled
from benchmarks.pairs import DATA, WORK, real_look_pairs, whole_hearts
from benchmarks.tables import print_table
from sonofuse.anatomy.structures import LV, MYOCARDIUM, RV, STRUCTURES
from sonofuse.core.image import sequence
from sonofuse.filters.resample import resample, shrink
from sonofuse.simulation.body import Body
from sonofuse.simulation.scans import scan_ct, scan_mr


def dice(found, truth, labels=(LV, MYOCARDIUM, RV)):
    pairs = ((found == label, truth == label) for label in labels)
    return [2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()) for ours, theirs in pairs]


def on_acdc(split):
    return np.array(
        [dice(sf.segment(path).labels.volume, sf.read(mask).volume) for path, mask in labelled("acdc", split)]
    )


def ejection_fractions():
    """Ours and the labels', for each subject of acdc/systole."""
    for path in sorted((DATA / "acdc" / "systole").glob("*_ES.nii.gz")):
        names = str(DATA / "acdc" / "train" / path.name.replace("ES", "ED")), str(path)
        frames = [sf.read(name) for name in names]
        full, empty = ((sf.read(name.replace(".nii", "_gt.nii")).volume == LV).sum() for name in names)
        yield sf.segment(sequence(frames.__getitem__, 2)).ejection_fraction, 100 * (1 - empty / full)


def from_long_axis_contours(alone=False):
    """The mean distance in mm from the cine study's long-axis endocardium to our LV, with the stack `alone` or not."""
    study = sf.read(DATA / "formats" / "cine_mr_dicom", phase=0)
    table = np.loadtxt(
        DATA / "formats" / "cine_mr_contours" / "GPFile_000.txt", str, skiprows=1, usecols=range(4)
    )
    mesh = sf.segment(replace(study, companions=()) if alone else study).meshes["lv"]
    surface = np.vstack([mesh.points, mesh.points[mesh.cells[0].data].mean(axis=1)])
    return KDTree(surface).query(table[table[:, 3] == "LAX_LV_ENDOCARDIAL", :3].astype(float))[0].mean()


def on_real_look(split, step=None):
    """The LV's Dice in each echo. With a `step`, it is stored that coarsely, and with the beam along x."""
    for number, pair in enumerate(real_look_pairs(split)):
        echo, truth = pair.echo, sf.read(WORK / "real-look" / f"{split}{number:02d}" / "echo_labels.nii.gz")
        if step:
            grid = echo.grid.with_step(step)
            grid = sf.Grid.from_affine(grid.size[::-1], grid.affine[:, [2, 1, 0, 3]])
            echo = sf.Image(resample(*shrink(echo.volume, echo.grid, step), grid).astype(np.uint8), grid)
        found = sf.segment(echo, modality="us").labels.volume * (echo.volume > 0)
        yield dice(found, resample(truth.volume, truth.grid, echo.grid, nearest=True), [LV])[0]


def on_unseen_hearts(rng):
    """Scans simulated from the four hearts of data/hearts, twice each."""
    bodies = [Body.around(labels, rng) for labels in whole_hearts() for _ in range(2)]
    cts = [scan_ct(body, rng) for body in bodies]
    for name, modality, scans, stored in (
        ("CT", "ct", cts, np.asarray),
        ("CT, clipped at 0 HU", "ct", cts, lambda units: units.clip(0)),
        ("CT, without its intercept", "ct", cts, lambda units: units + 1024),
        ("Late-enhancement MR", "mr", [scan_mr(body, rng, late=True) for body in bodies], np.asarray),
    ):
        found = (sf.segment(sf.Image(stored(s.image.volume), s.image.grid), modality=modality) for s in scans)
        labels = range(1, 7 if modality == "ct" else 4)
        means = np.mean(
            [dice(f.labels.volume, s.labels.volume, labels) for f, s in zip(found, scans, strict=True)], 0
        )
        yield (
            {"Simulated scan": name}
            | dict.fromkeys(list(STRUCTURES)[:6], "")
            | {structure: f"{mean:.2f}" for structure, mean in zip(STRUCTURES, means, strict=False)}
        )


def main():
    rows = (
        {"Data": f"acdc/{split}", "Subjects": len(scores)}
        | dict(zip(("LV", "Myocardium", "RV"), (f"{mean:.3f}" for mean in scores.mean(axis=0)), strict=True))
        | {"Worst LV": f"{scores[:, 0].min():.2f}"}
        for split in ("test", "train")
        for scores in [on_acdc(split)]
    )
    print_table("Mean Dice on real cine MR", rows)
    misses = np.abs(np.diff(np.array(list(ejection_fractions()), float)))
    print(f"Ejection fraction: {misses.mean():.1f} points off on average, and at most {misses.max():.1f}")
    print(
        f"Long-axis contours: {from_long_axis_contours():.1f} mm; {from_long_axis_contours(True):.1f} mm by the stack"
    )
    for step in None, 2.3:
        scores = list(on_real_look("test", step))
        print(f"LV Dice in real-look echoes, step {step}: {np.mean(scores):.3f}, at least {min(scores):.2f}")
    print_table("Mean Dice on unseen hearts", on_unseen_hearts(np.random.default_rng(0)))


if __name__ == "__main__":
    main()
