"""How like real echo the simulator's is: its 2D views beside CAMUS, and the model that learns from them alone."""

import argparse

import numpy as np
from scipy import ndimage

import sonofuse as sf
from benchmarks.boundaries import labelled
from benchmarks.tables import print_table
from sonofuse.anatomy.pose import organ_pose
from sonofuse.anatomy.structures import LA, LV, MYOCARDIUM, ROLES
from sonofuse.core.parallel import thread_map
from sonofuse.simulation.planes import apical_views

_FROM_CAMUS = np.array([0, LV, MYOCARDIUM, LA], np.uint8)


def camus(split):
    return [(sf.read(path), _FROM_CAMUS[sf.read(mask).volume]) for path, mask in labelled("camus", split)]


def look(image, labels):
    """Median grey levels of the parts of one view, and the ventricle's proportions."""
    pose, grey = organ_pose(labels, image.grid, ROLES), image.volume.ravel()
    x, _, z = pose.frame.inverse()(image.grid.points()).T
    cavity, wall = ((labels == label).ravel() & (grey > 0) for label in (LV, MYOCARDIUM))
    heart = np.isin(labels, (LV, MYOCARDIUM))
    beside = (ndimage.binary_dilation(heart, iterations=6) & ~heart).ravel() & (grey > 0)
    length = np.ptp(z[cavity])
    height = (z - z[cavity].min()) / length
    middle, apical = (height > 0.35) & (height < 0.75), height < 0.25

    def median(part):
        return np.median(grey[part]) if part.any() else np.nan

    (weak, side), (strong, _) = sorted((median(wall & middle & (sign * x > 0)), sign) for sign in (1, -1))
    return {
        "Mid cavity": median(cavity & middle),
        "Apical cavity": median(cavity & apical),
        "Apical wall": median(wall & apical),
        "Brighter wall": strong,
        "Darker wall": weak,
        "Just outside it": median(beside & middle & (side * x > 0)),
        "LV's share of the depth, %": 100 * length / (image.grid.step[1] * image.grid.size[1]),
        "LV's width over its length, %": 100 * cavity.sum() * image.grid.step[:2].prod() / length**2,
        "Wall's area over the LV's, %": 100 * (labels == MYOCARDIUM).sum() / (labels == LV).sum(),
    }


def quartiles(views):
    looks = [look(*view) for view in views]
    spreads = {name: np.nanpercentile([one[name] for one in looks], (50, 25, 75)) for name in looks[0]}
    return {name: "{:.0f} ({:.0f} to {:.0f})".format(*spread) for name, spread in spreads.items()}


def dice(model, views, label=LV):
    def one(view):
        found, truth = sf.edge_map(view[0], model, region=label).volume > 0.5, view[1] == label
        return 2 * (found & truth).sum() / (found.sum() + truth.sum())

    return np.array(thread_map(one, views))


def main(split="test"):
    real = quartiles(camus("train"))
    ours = quartiles([view for seed in range(100) for view in apical_views(np.random.default_rng(seed))])
    rows = ({"Median (quartiles)": name, "CAMUS": real[name], "Simulated": ours[name]} for name in real)
    print_table("Grey levels and proportions", rows)
    views = camus(split)
    rows = (
        {
            "Structure": name,
            "Mean Dice": f"{np.mean(scores):.3f}",
            "Worst subject": f"{scores.mean(axis=1).min():.2f}",
        }
        for name, label in (("LV", LV), ("Myocardium", MYOCARDIUM))
        for scores in [dice("us", views, label).reshape(-1, 4)]
    )
    print_table(f"The bundled 2D model on camus/{split}: {len(views) // 4} subjects, four images each", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=("train", "test"), default="test")
    main(**vars(parser.parse_args()))
