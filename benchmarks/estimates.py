"""Whether the error estimate is right, on runs that its calibration never saw, and whether causes are named."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from loky import ProcessPoolExecutor
from scipy.stats import spearmanr

import sonofuse as sf
from benchmarks.pairs import GROUPS, load_pair, posed, real_look_pairs
from benchmarks.tables import print_table
from sonofuse.core.transforms import Affine, fit_rigid
from sonofuse.simulation.pairs import Pair

PLOT = Path(__file__).parents[1] / "docs" / "estimates.png"
CAUSES = {
    "mirrored echo": "mirrored",
    "spacing": "multiplied",
    "inverted scan": "inverted",
    "start": "lead from",
}
"""A word of the reason that each fault should get."""


class Outcome(NamedTuple):
    name: str
    error: float
    expected: float
    bound: float
    verdict: str
    reason: str


def outcome(run) -> Outcome:
    name, pair, options = run
    fusion = sf.register(pair.echo, pair.scan, **options)
    estimate = fusion.expected_error, fusion.error_bound, fusion.verdict, " ".join(fusion.reasons)
    return Outcome(name, pair.error(fusion.echo_to_scan), *estimate)


def outcomes(runs) -> list[Outcome]:
    with ProcessPoolExecutor(env={"SONOFUSE_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}) as pool:
        return list(pool.map(outcome, runs))


def mirrored(pair: Pair, axis: int) -> Pair:
    """One voxel axis of the echo flipped under the same header, as some exports do."""
    grid, indices = pair.echo.grid, pair.echo.grid.to_indices(pair.echo_points)
    indices[:, axis] = grid.size[axis] - 1 - indices[:, axis]
    return replace(
        pair, echo=sf.Image(np.flip(pair.echo.volume, 2 - axis), grid), echo_points=grid.to_points(indices)
    )


def inverted(pair: Pair) -> Pair:
    volume = pair.scan.volume.astype(np.float32)
    return replace(pair, scan=sf.Image(volume.max() - volume, pair.scan.grid))


def fault_runs() -> Iterator[tuple[str, Pair, dict]]:
    simulated = [load_pair(name) for name in GROUPS["plain"] + GROUPS["dropout"] + GROUPS["ct"]]
    for kind, pairs in ("simulated", simulated), ("real look", list(real_look_pairs("test"))):
        for index, pair in enumerate(pairs):
            yield f"mirrored echo, {kind}", mirrored(pair, index % 3), {}
            if not np.array_equal((other := pairs[(index + 3) % len(pairs)].scan).volume, pair.scan.volume):
                yield f"another person's scan, {kind}", replace(pair, scan=other), {}
    for pair in simulated:
        for factor in 0.1, 0.7, 1.4, 2:
            yield "spacing off by a factor", posed(pair, Affine.from_linear(factor * np.eye(3))), {}
        yield "inverted scan", inverted(pair), {}
        yield (
            "start in the opposite direction",
            pair,
            {"start": fit_rigid(pair.scan_points, pair.echo_points)},
        )


def figures(found: list[Outcome]) -> dict:
    _, errors, expected, bounds, verdicts, _ = map(np.array, zip(*found, strict=True))

    def count(chosen, verdict):
        return f"{(verdicts[chosen] == verdict).sum()} of {chosen.sum()}"

    return {
        "Runs": len(found),
        "Median error, mm": f"{np.median(errors):.1f}",
        "Median estimate": f"{np.median(expected):.1f}",
        "Median bound": f"{np.median(bounds):.1f}",
        "Bound holds": f"{(errors <= bounds).mean():.0%}",
        "Rank correlation": f"{spearmanr(errors, expected)[0]:.2f}",
        "Under 3 mm: `good`": count(errors < 3, "good"),
        "Under 3 mm: `failed`": count(errors < 3, "failed"),
        "Over 6 mm: `good`": count(errors > 6, "good"),
        "Over 20 mm: `failed`": count(errors > 20, "failed"),
    }


def plot(kinds: dict[str, list[Outcome]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 4.4), layout="constrained")
    for axes, (part, label) in zip(
        figure.subplots(1, 2), {"expected": "Expected error", "bound": "Error bound"}.items(), strict=True
    ):
        for (kind, found), marker in zip(kinds.items(), "os^D", strict=True):
            axes.scatter(
                [getattr(one, part) for one in found],
                [one.error for one in found],
                14,
                marker=marker,
                alpha=0.7,
                label=kind,
            )
        axes.loglog((0.5, 100), (0.5, 100), color="grey", linewidth=1)
        axes.set(xlabel=f"{label}, mm", ylabel="True error, mm", xlim=(0.5, 100), ylim=(0.5, 100))
        for axis in axes.xaxis, axes.yaxis:
            axis.set_ticks(ticks := (1, 2, 5, 10, 20, 50), map(str, ticks))
    axes.legend()
    figure.savefig(PLOT, dpi=90)


def report(kinds: dict[str, list[Outcome]]) -> None:
    rows = kinds | {"All": [one for found in kinds.values() for one in found]}
    print_table("The error estimate", ({"Kind": kind} | figures(found) for kind, found in rows.items()))
    plot(kinds)


def main():
    found, rows = outcomes(fault_runs()), []
    for name in dict.fromkeys(one.name for one in found):
        own, word = (
            [one for one in found if one.name == name],
            [w for k, w in CAUSES.items() if name.startswith(k)],
        )
        counts = {
            f"`{verdict}`": sum(one.verdict == verdict for one in own) for verdict in ("good", "failed")
        }
        named = {"Cause named": sum(word[0] in one.reason for one in own)} if word else {}
        rows.append({"Fault": name, "Runs": len(own)} | counts | named)
    print_table("Faults", rows)


if __name__ == "__main__":
    main()
