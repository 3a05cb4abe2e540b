"""The paper's comparison, the peers, and the training-free methods on the brain.

In the cardiac pairs the scan is real and the echo is simulated from it. RESECT is real throughout.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

import numpy as np

import sonofuse as sf
from benchmarks import peers
from benchmarks.pairs import (
    DATA,
    GROUPS,
    load_pair,
    modality,
    near_starts,
    on_coarse_grid,
    posed,
    real_look_pairs,
    with_brain_shift,
)
from benchmarks.tables import print_table
from sonofuse.anatomy.structures import LV
from sonofuse.core.transforms import Affine
from sonofuse.evaluation.measures import surface
from sonofuse.evaluation.protocol import SUCCESS
from sonofuse.evaluation.starts import near_start
from sonofuse.filters.smooth import gaussian
from sonofuse.registration.methods.intensity.method import INTENSITY_METHODS
from sonofuse.simulation.pairs import Pair

BY_INTENSITY = tuple(method.name for method in INTENSITY_METHODS)
OURS = ("auto", "pem", *BY_INTENSITY)
BRAIN_SUCCESS, GROSS = 3.0, 8.0  # mm
TURNS = (10, 20, 30, 40, 50, 60)
SHIFTS = (10, 20, 30, 40, 50)


def run(tool: str, pair: Pair, kind: str = "mr", wall: np.ndarray | None = None) -> dict:
    """One of our methods or a peer: the errors after each stage, the seconds, and our verdict."""
    if tool in peers.PEERS:
        return peers.measure(peers.PEERS[tool], pair, wall)
    began = time.perf_counter()
    fusion = sf.register(pair.echo, pair.scan, method=tool, modality=kind)
    landed = (stage(pair.echo_points) for stage in (fusion.rigid, fusion.echo_to_scan))
    return peers.errors(peers.Result(*landed, time.perf_counter() - began), pair, wall) | {
        "verdict": fusion.verdict
    }


def compare(tools: Sequence[str], groups: Sequence[str], starts: int) -> dict[str, dict[str, list[dict]]]:
    """The runs of each tool on each group, all from the same starts."""
    runs: dict = {tool: {group: [] for group in groups} for tool in tools}
    for group in groups:
        for name in GROUPS[group]:
            for pair in near_starts(name, starts):
                for tool in tools:
                    runs[tool][group].append(run(tool, pair, modality(name)))
    return runs


def final_errors(tool: str, runs: Sequence[dict]) -> tuple[str, list[float]]:
    """The stage that counts, and its errors: our last, and a peer's better one by the median."""
    stages = {stage: [found[stage] for found in runs] for stage in ("rigid", "deformable")}
    stage = min(stages, key=lambda name: np.median(stages[name])) if tool in peers.PEERS else "deformable"
    return stage, stages[stage]


def brain(methods: Sequence[str], starts: int) -> dict[tuple[str, str], list[dict]]:
    """RESECT case 24 from perturbed poses with an unevenly cropped MR, as it is and made harder."""
    runs = {}
    for name in GROUPS["resect"]:
        pairs, rng = near_starts(name, starts), np.random.default_rng(0)
        variants = {
            name: pairs,
            f"{name}, 1 mm grid": [on_coarse_grid(pair) for pair in pairs],
            f"{name}, 1 mm grid, 4 mm shift": [on_coarse_grid(with_brain_shift(pair, rng)) for pair in pairs],
        }
        runs |= {(m, case): [run(m, pair) for pair in variants[case]] for m in methods for case in variants}
    return runs


def capture(method: str, name: str, starts: int) -> dict[str, list[dict]]:
    """Runs from starts that are only turned, or only shifted, by each of `TURNS` and `SHIFTS`."""
    pair, rng = load_pair(name), np.random.default_rng(0)
    offsets = {f"{turn}°": (turn, 0) for turn in TURNS} | {f"{shift} mm": (0, shift) for shift in SHIFTS}
    start = partial(near_start, pair.echo_points, pair.scan_points, rng)
    return {
        label: [
            run(method, posed(pair, start((turn, turn), (shift, shift))), modality(name))
            for _ in range(starts)
        ]
        for label, (turn, shift) in offsets.items()
    }


def provoked(starts: int) -> Iterator[tuple[str, Pair]]:
    """Pairs that have no right answer."""
    rng = np.random.default_rng(0)
    for head, heart in zip(near_starts("FLAIR", starts), near_starts("mr101", starts), strict=True):
        noise = gaussian(rng.uniform(1, 9, head.echo.grid.shape), rng.uniform(0, 3))
        yield (
            "noise for the echo",
            replace(head, echo=sf.Image(noise * (head.echo.volume > 0), head.echo.grid)),
        )
        yield "noise for the scan", replace(head, scan=sf.Image(noise, head.echo.grid))
        for label, echo, scan in ("brain echo, heart MR", head, heart), ("heart echo, brain MR", heart, head):
            together = Affine.from_linear(
                np.eye(3), scan.scan_points.mean(axis=0) - echo.echo_points.mean(axis=0)
            )
            yield label, posed(replace(echo, scan=scan.scan), together)


def print_comparison(tools: Sequence[str], groups: Sequence[str], starts: int) -> None:
    runs = compare(tools, groups, starts)
    rows, medians = [], {}
    for tool in tools:
        row = {"Method": tool}
        for group, found in runs[tool].items():
            stage, errors = final_errors(tool, found)
            medians[tool, group], limit = np.median(errors), BRAIN_SUCCESS if group == "resect" else SUCCESS
            mark = " R" if stage == "rigid" else ""
            row[group] = f"{medians[tool, group]:.2f}{mark} ({sum(e < limit for e in errors)}/{len(errors)})"
        everything = [found for group in groups for found in runs[tool][group]]
        row["Seconds"] = f"{np.nanmedian([found['seconds'] for found in everything]):.1f}"
        rows.append(row | ({} if tool in peers.PEERS else {"Wrong but good": _wrong_but_good(everything)}))
    if "auto" in tools and (others := [tool for tool in tools if tool in peers.PEERS]):
        ratios = {g: f"{medians['auto', g] / min(medians[tool, g] for tool in others):.2f}" for g in groups}
        rows.append({"Method": "auto over the best peer"} | ratios)
    print_table("Median point error in mm (runs that succeed); R where a peer's rigid stage is better", rows)


def print_real_look(tools: Sequence[str], split: str, count: int) -> None:
    """Each tool from the same near start, with the paper's measure beside the true error."""
    rng, runs = np.random.default_rng(0), {tool: [] for tool in tools}
    scans = cycle(sorted((DATA / "acdc" / split).glob("*_ED_gt.nii.gz")))
    for pair, labels in islice(zip(real_look_pairs(split), map(sf.read, scans), strict=False), count):
        pair = posed(pair, near_start(pair.echo_points, pair.scan_points, rng))
        wall = surface(sf.Image(labels.volume == LV, labels.grid))
        for tool in tools:
            runs[tool].append(run(tool, pair, wall=wall))
    rows = (
        {
            "Method": tool,
            "Error, rigid": f"{np.median([one['rigid'] for one in found]):.1f}",
            "Error": f"{np.median([one['deformable'] for one in found]):.1f}",
            f"Under {SUCCESS:g} mm": sum(error < SUCCESS for error in final_errors(tool, found)[1]),
            "To the surface, rigid": f"{np.median([one['rigid to surface'] for one in found]):.2f}",
            "To the surface": f"{np.median([one['deformable to surface'] for one in found]):.2f}",
        }
        for tool, found in runs.items()
    )
    print_table(f"Medians in mm over {len(runs[tools[0]])} real-look pairs of {split}", rows)


def print_brain(methods: Sequence[str], starts: int) -> None:
    rows = []
    for (method, case), found in brain(methods, starts).items():
        errors = [one["deformable"] for one in found]
        figures = {
            "Rigid": np.mean([one["rigid"] for one in found]),
            "Mean": np.mean(errors),
            "Worst": max(errors),
        }
        texts = {name: f"{value:.2f}" for name, value in figures.items()}
        rows.append({"Method": method, "MR": case} | texts | {"Verdicts": _verdicts(found)})
    print_table("RESECT case 24: landmark error in mm", rows)


def print_capture(methods: Sequence[str], names: Sequence[str], starts: int) -> None:
    rows = []
    for name in names:
        limit = BRAIN_SUCCESS if name in GROUPS["resect"] else SUCCESS
        for method in methods:
            runs = capture(method, name, starts)
            counts = {label: sum(one["deformable"] < limit for one in found) for label, found in runs.items()}
            wrong = _wrong_but_good([one for found in runs.values() for one in found])
            rows.append({"Method": method, "Pair": name} | counts | {"Wrong but good": wrong})
    print_table(f"Capture range: successes of {starts} starts", rows)


def print_provoked(methods: Sequence[str], starts: int) -> None:
    runs: dict = {method: {} for method in methods}
    for label, pair in provoked(starts):
        for method in methods:
            runs[method].setdefault(label, []).append(run(method, pair))
    rows = ({"Method": m} | {label: _verdicts(found) for label, found in runs[m].items()} for m in methods)
    print_table("Verdicts where there is no right answer", rows)


def _wrong_but_good(runs: Sequence[dict]) -> int:
    return sum(found["deformable"] > GROSS and found["verdict"] == "good" for found in runs)


def _verdicts(runs: Sequence[dict]) -> str:
    return ", ".join(
        f"{count} {verdict}" for verdict, count in Counter(r["verdict"] for r in runs).most_common()
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "table",
        nargs="?",
        default="methods",
        choices=("methods", "real-look", "brain", "capture", "provoked"),
    )
    parser.add_argument("--starts", type=int, default=2, help="for each pair")
    parser.add_argument(
        "--tools", nargs="+", choices=(*OURS, *peers.PEERS), help="by default, all that apply"
    )
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS), help="for `methods`")
    parser.add_argument("--pairs", nargs="+", default=["FLAIR", "ct1"], help="for `capture`")
    parser.add_argument("--split", choices=("train", "test"), default="test", help="for `real-look`")
    parser.add_argument("--count", type=int, default=60, help="of real-look pairs, at most")
    options = parser.parse_args(arguments)
    tools = options.tools or (
        (*OURS, *peers.PEERS) if options.table in ("methods", "real-look") else BY_INTENSITY
    )
    if any(tool.startswith("NiftyReg") for tool in tools):
        peers.require_niftyreg()
    if options.table == "methods":
        print_comparison(tools, options.groups, options.starts)
    elif options.table == "real-look":
        print_real_look(tools, options.split, options.count)
    elif options.table == "capture":
        print_capture(tools, options.pairs, options.starts)
    else:
        {"brain": print_brain, "provoked": print_provoked}[options.table](tools, options.starts)


if __name__ == "__main__":
    main()
