"""What each bonus and penalty of the default method earns, on pairs made from the `train` folders alone."""

from collections import defaultdict
from dataclasses import replace
from itertools import islice

import numpy as np

import sonofuse as sf
from benchmarks.fusion import GROSS, SUCCESS, anywhere, near
from benchmarks.pairs import DATA, real_look_pairs
from benchmarks.tables import print_table
from sonofuse.core.parallel import own_threads
from sonofuse.registration.methods.anatomical import AnatomicalMethod
from sonofuse.registration.methods.chambers import ChamberTuning
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.simulation.pairs import pair_for_scan

VARIANTS = {
    "The default": AnatomicalMethod(),
    "No bonus for the header's pose": AnatomicalMethod(header_bonus=1),
    "No bonus for confident detections": AnatomicalMethod(confidence_bonus=0),
    "No penalty for an unlikely roll": AnatomicalMethod(roll_penalty=0),
    "No penalty for a small overlap": AnatomicalMethod(overlap_power=0),
    "No cost of stretching": AnatomicalMethod(chambers=ChamberTuning(stretch_costs=(0, 0))),
    "No cost of the wall offset": AnatomicalMethod(chambers=ChamberTuning(wall_cost=0)),
}


def pairs(rng):
    yield from (("Real look", pair) for pair in real_look_pairs("train"))
    for path in islice(sorted((DATA / "acdc" / "train").glob("*_ED.nii.gz")), 0, None, 2):
        scan, labels = sf.read(path), sf.read(str(path).replace(".nii", "_gt.nii"))
        window = {"view": "apical", "half_angle": 38, "strain": 3, "missing_wall": True}
        pair = pair_for_scan(scan, labels, rng, flaws=rng.uniform(0.3, 0.8), **window)
        yield "Missing wall", pair
        box = (slice(scan.grid.size[2] // 3, None), slice(None), slice(None))
        yield "Missing wall and base", replace(pair, scan=sf.Image(scan.volume[box], scan.grid.cropped(box)))


@own_threads
def main():
    rng, errors = np.random.default_rng(0), defaultdict(lambda: defaultdict(list))
    for group, pair in pairs(rng):
        for start, posed in ("near", near(pair, rng)), ("any", anywhere(pair, rng)):
            sides = (
                Source(posed.echo),
                Target(posed.scan, "mr"),
            )  # which keep their detections for every variant
            for name, method in VARIANTS.items():
                errors[name][f"{group}, {start}"].append(
                    posed.error(method.align(*sides, None, False).transform)
                )
    print_table(
        f"Median error in mm; subjects under {SUCCESS:g} mm; subjects over {GROSS:g} mm",
        (
            {"Variant": name}
            | {
                group: f"{np.median(e):.1f}; {sum(x < SUCCESS for x in e)}; {sum(x > GROSS for x in e)}"
                for group, e in groups.items()
            }
            for name, groups in errors.items()
        ),
    )


if __name__ == "__main__":
    main()
