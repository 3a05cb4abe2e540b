"""Mosaics of crops of the real TTE, and of simulated apical and parasternal views."""

import argparse

import numpy as np

import sonofuse as sf
from benchmarks.pairs import DATA
from benchmarks.tables import print_table
from sonofuse.anatomy.structures import LV, MYOCARDIUM
from sonofuse.core.transforms import Affine, distance, rotation
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.resample import resample
from sonofuse.simulation.body import Body
from sonofuse.simulation.canvas import LABELS
from sonofuse.simulation.echo import scan_echo


def crops(whole, axis, rng):
    """Two thirds from each end. The second is turned by up to 10°, shifted by about 25 mm, and darker."""
    third = whole.volume.shape[axis] // 3
    boxes = (
        [part if at == axis else slice(None) for at in range(3)]
        for part in (slice(-third), slice(third, None))
    )
    first, second = (sf.Image(whole.volume[tuple(box)], whole.grid.cropped(box)) for box in boxes)
    pose = Affine.from_linear(rotation(rng.uniform(-0.1, 0.1, 3)), rng.normal(0, 15, 3), whole.grid.centre)
    return first, sf.Image(
        (second.volume * rng.uniform(0.6, 1)).astype(np.uint8), second.grid.moved(pose.matrix)
    )


def recovered(whole, joined):
    """The share of the cone that a mosaic gives back, and its correlation with the whole there."""
    cone, volume = find_cone(whole), resample(joined.image.volume, joined.image.grid, whole.grid)
    return (volume[cone] > 0).mean(), np.corrcoef(volume[cone], whole.volume[cone])[0, 1]


def two_windows(rng, spacing=1.2):
    """The balanced accuracy of wall against cavity where either view sees and where both do.

    It is that of each view's map, of the mosaic's own, and of a new map of the mosaic's image.
    """
    body = Body.draw(rng)
    views = [scan_echo(body, rng, spacing, view=view, half_angle=38) for view in ("apical", "parasternal")]
    joined = sf.mosaic([view.image for view in views])
    grid, right = joined.image.grid, views[0].to_body.steps[0].inverse() @ views[1].to_body.steps[0]
    labels = LABELS[body.tissues_on(grid, views[0].to_body)]
    maps, seen = [], []
    for image, tissue, back in (
        (views[0].image, None, Affine()),
        (views[1].image, None, right.inverse()),
        (joined.image, joined.tissue, Affine()),
        (joined.image, None, Affine()),
    ):
        inside = resample(find_cone(image), image.grid, grid, back, nearest=True) > 0
        probability = resample((tissue or sf.characterize(image).probability).volume, image.grid, grid, back)
        maps.append(inside * np.sign(probability - 0.5))  # what a view does not see is a coin's toss
        seen.append(inside)
    scores = [
        [
            (signs[(labels == MYOCARDIUM) & part].mean() - signs[(labels == LV) & part].mean()) / 4 + 0.5
            for signs in maps
        ]
        for part in (seen[0] | seen[1], seen[0] & seen[1])
    ]
    walls = views[1].image.grid.points(views[1].labels.volume == MYOCARDIUM)[::50]
    return np.array(scores), distance(joined.transforms[1], right, walls) if joined.transforms[1] else np.inf


def main(subjects):
    rng, whole = np.random.default_rng(0), sf.read(DATA / "echo3d" / "TTE.mhd")
    found = np.array([recovered(whole, sf.mosaic(crops(whole, axis, rng))) for axis in (0, 1, 2) * 2])
    print_table(
        "Six pairs of crops of the TTE",
        [{"Least of the cone": f"{found[:, 0].min():.1%}", "Least correlation": f"{found[:, 1].min():.3f}"}],
    )
    scores, errors = map(np.array, zip(*(two_windows(rng) for _ in range(subjects)), strict=True))
    rows = (
        {"Voxels": name}
        | {
            view: f"{mean:.3f}"
            for view, mean in zip(
                ("Apical", "Parasternal", "Mosaic", "Its image, mapped anew"), own.mean(0), strict=True
            )
        }
        | {"Better than both": f"{(own[:, 2] > own[:, :2].max(1)).sum()} of {subjects}"}
        for name, own in zip(("That either sees", "That both see"), scores.swapaxes(0, 1), strict=True)
    )
    print_table("Simulated windows", rows)
    print(f"Registration errors, mm: {np.sort(errors).round(1).tolist()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=50)
    main(parser.parse_args().subjects)
