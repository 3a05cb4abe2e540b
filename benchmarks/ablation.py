"""What each bonus and penalty of the default method earns, on pairs made from the `train` folders alone."""

from dataclasses import replace

import numpy as np
from loky import ProcessPoolExecutor

import sonofuse as sf
from benchmarks.fusion import GROSS, SUCCESS, anywhere, near
from benchmarks.pairs import DATA, real_look_pairs
from benchmarks.tables import print_table
from sonofuse.registration.methods.anatomical.method import AnatomicalMethod
from sonofuse.registration.methods.anatomical.search import PoseSearch
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.simulation.pairs import pair_for_scan


def with_walls(**changes):
    usual = PoseSearch()
    return AnatomicalMethod(
        search=PoseSearch(replace(usual.survey, **changes), replace(usual.fit, **changes))
    )


VARIANTS = {
    "The default": AnatomicalMethod(),
    "One offset for all walls": with_walls(offset_modes=0),
    "No starts about the beam": AnatomicalMethod(search=PoseSearch(beam_reach=0)),
    "No bonus for the header's pose": AnatomicalMethod(search=PoseSearch(header_bonus=1)),
    "No bonus for confident detections": AnatomicalMethod(confidence_bonus=0),
    "No penalty for a small overlap": with_walls(overlap_power=0),
    "No penalty for roll or tilt": AnatomicalMethod(search=PoseSearch(roll_penalty=0, tilt_penalty=0)),
    "No cost of stretching": with_walls(stretch_costs=(0, 0)),
}


def runs(rng):
    """Each subject once. The header's bonus acts only from a near start, and overlap only where a part is missing."""
    for number, pair in enumerate(real_look_pairs("train")):
        yield (
            ("Real look, any start", anywhere(pair, rng))
            if number % 2
            else ("Real look, near", near(pair, rng))
        )
    for path in sorted((DATA / "acdc" / "train").glob("*_ED.nii.gz"))[::3]:
        scan, labels = sf.read(path), sf.read(str(path).replace(".nii", "_gt.nii"))
        window = {"view": "apical", "half_angle": 38, "strain": 3, "missing_wall": True, "spacing": 1.5}
        pair = pair_for_scan(scan, labels, rng, flaws=rng.uniform(0.2, 0.6), **window)
        box = (slice(scan.grid.size[2] // 4, None), slice(None), slice(None))
        cut = sf.Image(scan.volume[box], scan.grid.cropped(box))
        yield "Missing wall and base, near", near(replace(pair, scan=cut), rng)


def errors_by_variant(pair):
    # They keep their detections for every variant.
    sides = Source(pair.echo), Target(pair.scan, modality="mr")
    return [pair.error(method.align(*sides, None, False).transform) for method in VARIANTS.values()]


def main():
    groups, pairs = map(np.array, zip(*runs(np.random.default_rng(0)), strict=True))
    with ProcessPoolExecutor(env={"SONOFUSE_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}) as pool:
        errors = np.array(list(pool.map(errors_by_variant, pairs))).T

    def cell(found):
        return f"{np.median(found):.1f}; {(found < SUCCESS).sum()}; {(found > GROSS).sum()}"

    rows = (
        {"Variant": name}
        | {
            f"{group} ({(groups == group).sum()})": cell(found[groups == group])
            for group in dict.fromkeys(groups)
        }
        | {"Better; worse": f"{(found < errors[0] - 1).sum()}; {(found > errors[0] + 1).sum()}"}
        for name, found in zip(VARIANTS, errors, strict=True)
    )
    print_table(f"Median error in mm; pairs under {SUCCESS:g} mm; pairs over {GROSS:g} mm", rows)


if __name__ == "__main__":
    main()
