"""The bundled models on real images, beside a forest trained on acdc/train, and what each stage contributes."""

import argparse
import resource
import time
from dataclasses import replace

import numpy as np
from scipy import ndimage

import sonofuse as sf
from benchmarks.ablation import with_walls
from benchmarks.boundaries import labelled, scores, trained
from benchmarks.pairs import DATA, GROUPS, WORK, modality, near_starts
from benchmarks.tables import print_table
from sonofuse.anatomy.pose import organ_landmarks, organ_pose
from sonofuse.anatomy.structures import LV, MYOCARDIUM, ROLES, RV
from sonofuse.filters.resample import sample
from sonofuse.models.forest.forest import TREES

# Voxels (x, y, z) of TTE.mhd, model-labelled from its slices: the apex, the mitral valve, and within each ventricle.
TTE_POINTS = (110, 113, 34), (97, 118, 131), (104, 120, 100), (104, 68, 110)


def on_real_mr(model):
    """Means over acdc/test, but for the worst Dice of the LV and the least edge contrast."""
    dice, contrast, misses = [], [], []
    for path, mask in labelled("acdc", "test"):
        image, labels = sf.read(path), sf.read(mask).volume
        found = [
            (sf.edge_map(image, model, region=r).volume > 0.5, labels == r) for r in (LV, MYOCARDIUM, RV)
        ]
        dice.append([2 * (one & other).sum() / (one.sum() + other.sum()) for one, other in found])
        edges, cavity = sf.edge_map(image, model).volume, labels == LV
        endocardium = cavity & ~ndimage.binary_erosion(cavity, np.ones((1, 3, 3)))
        away = ndimage.distance_transform_edt(labels == 0, image.grid.step[::-1]) > 10
        contrast.append(edges[endocardium].mean() / edges[away].mean())
        truth = organ_landmarks(cavity, image.grid, organ_pose(labels, image.grid, ROLES))
        misses.append(np.linalg.norm(sf.find_landmarks(image, model).positions[:4] - truth, axis=1).mean())
    return {
        **{
            f"Dice, {name}": f"{mean:.2f}"
            for name, mean in zip(("LV", "myocardium", "RV"), np.mean(dice, 0), strict=True)
        },
        "Worst LV": f"{np.min(dice, 0)[0]:.2f}",
        "Boundary F at 2 mm": f"{scores('acdc', model)['forest']['f_measure']:.2f}",
        "Edge contrast, worst subject": f"{min(contrast):.0f}×",
        "Landmarks, mm": f"{np.mean(misses):.1f}",
    }


def real_echo_on_each_subject():
    """The real TTE, rigidly, on MRs of other people: does each part land on its like?"""
    echo = sf.read(DATA / "echo3d" / "TTE.mhd")
    for path, mask in labelled("acdc", "test"):
        labels = sf.read(mask)
        fusion = sf.register(echo, path, rigid=True)
        apex, base, lv, rv = fusion.echo_to_scan(echo.grid.to_points(TTE_POINTS))
        pose = organ_pose(labels.volume, labels.grid, ROLES)
        axis, side = (base - apex) / np.linalg.norm(base - apex), (rv - lv) @ pose.axes
        yield {
            "Subject": path.name[7:10],
            "LV on LV": bool(sample(labels.volume == LV, labels.grid, lv[None])[0] > 0.5),
            "Long axes, °": round(np.degrees(np.arccos(axis @ pose.axes[:, 2])), 1),
            "Roll to the RV, °": round(abs(np.degrees(np.arctan2(side[1], side[0])))),
            "Verdict": fusion.verdict,
        }


def contributions():
    """Median errors from one near start a pair, as each part of the pipeline is added."""
    no_offset = with_walls(offset_modes=0)
    similarity = replace(no_offset.search.fit.similarity, weights=(0.4, 0.2, 0.4, 0))
    no_grey = with_walls(offset_modes=0, similarity=similarity)

    def locators(pair, kind):
        echo, scan = sf.load_model("us").detect(pair.echo), sf.load_model(kind).detect(pair.scan)
        return scan.prediction.pose.frame @ echo.pose.frame.inverse()

    def registered(**options):
        return lambda pair, kind: sf.register(pair.echo, pair.scan, modality=kind, **options).echo_to_scan

    stages = {
        "The models' poses alone": locators,
        "`pem`, rigid": registered(method="pem", rigid=True),
        "`pem`": registered(method="pem"),
        "Region probabilities, rigid": registered(method=no_grey, rigid=True),
        "and grey values near the walls": registered(method=no_offset, rigid=True),
        "and each wall's offset: `--rigid`": registered(rigid=True),
        "and stretch and B-spline: the default": registered(),
    }
    groups = ("plain", "strained", "dropout", "ct")
    pairs = {group: [(near_starts(name, 1)[0], modality(name)) for name in GROUPS[group]] for group in groups}
    for name, stage in stages.items():
        yield {"Stage": name} | {
            g: f"{np.median([p.error(stage(p, kind)) for p, kind in pairs[g]]):.2f}" for g in groups
        }


def main(reuse=False):
    if reuse:
        forest = sf.load_model(WORK / "acdc.safetensors")
    else:
        began, forest = time.perf_counter(), trained("acdc")
        seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        trees = TREES * len(forest.forests)
        print(f"Training on acdc/train: {seconds:.0f} s, {seconds / trees:.1f} s a tree, {peak:.1f} GB")
    models = {"Bundled `mr`": sf.load_model("mr"), "Trained on acdc/train": forest}
    print_table("Real MR: acdc/test", ({"Model": name} | on_real_mr(model) for name, model in models.items()))
    print_table("The real TTE on each subject", real_echo_on_each_subject())
    print_table("What each stage contributes: median error in mm", contributions())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reuse", action="store_true", help="take the forest that an earlier run trained")
    main(**vars(parser.parse_args()))
