"""Registrations from four clicks that are each 2 mm off, on simulated views of the mitral valve."""

import argparse

import numpy as np

import sonofuse as sf
from benchmarks.fusion import anywhere
from benchmarks.pairs import GROUPS, load_pair, whole_heart_pairs, zoomed_on_valve
from benchmarks.tables import print_table

METHODS = ("points", "auto", "ssc")


def clicks(pair, rng, count=4, off=2.0):
    """Known points that lie far apart, with the echo's and the scan's each `off` mm away from its place."""
    chosen = [rng.integers(len(pair.echo_points))]
    while len(chosen) < count:
        chosen.append(
            np.linalg.norm(pair.echo_points[:, None] - pair.echo_points[chosen], axis=2).min(1).argmax()
        )
    slips = rng.normal(size=(2, count, 3))
    slips *= off / np.linalg.norm(slips, axis=2, keepdims=True)
    return {
        "echo_points": pair.echo_points[chosen] + slips[0],
        "scan_points": pair.scan_points[chosen] + slips[1],
    }


def main(each):
    rng = np.random.default_rng(0)
    crops = (zoomed_on_valve(load_pair(name), "mitral", rng) for name in each * GROUPS["ct"])
    runs = {method: [] for method in METHODS}
    for pair in (anywhere(pair, rng) for pair in (*whole_heart_pairs("mitral", rng, each), *crops)):
        points = clicks(pair, rng)
        for method in METHODS:
            fusion = sf.register(pair.echo, pair.scan, method=method, **points)
            error = pair.error(fusion.echo_to_scan)
            runs[method].append((error, error < fusion.error_bound, fusion.method == "points"))
    rows = (
        {"Method": method, "Median, mm": f"{np.median(errors):.1f}", "Worst, mm": f"{errors.max():.1f}"}
        | {"Under 3 mm": f"{(errors < 3).sum()} of {len(errors)}", "Bound holds": f"{holds.sum():.0f}"}
        | {"The pairs alone": f"{alone.sum():.0f}"}
        for method in METHODS
        for errors, holds, alone in [np.array(runs[method], float).T]
    )
    print_table("Four clicks in a mitral view", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=3, help="draws of each of six hearts")
    main(parser.parse_args().each)
