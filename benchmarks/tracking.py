"""Following a simulated beating heart, frame by frame, against its end-diastolic scan."""

import time
from collections.abc import Callable

import numpy as np

import sonofuse as sf
from benchmarks.tables import print_table
from sonofuse.core.transforms import fit_rigid
from sonofuse.simulation.beating import Heartbeat, sequence_of

_WINDOW = {"view": "apical", "half_angle": 38, "flaws": 0.3, "missing_wall": False}


def measure_tracking(
    seed: int = 1,
    modality: str = "mr",
    frames: int = 20,
    vigour: float = 1.0,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """One heartbeat that starts in early diastole. Errors are means over the endocardium, in the worst frame.

    `deformable_mm` and `rigid_mm` compare with where each piece of wall truly lies in the scan. No rigid
    transform can undo a contraction: `rigid_floor_mm` is what the best one leaves. `rigid_pose_mm` compares
    with that best one, and `probe_mm` with the true pose of the probe. `phase_miss` is the contraction of
    the frame that `register` chooses, from 0 at end-diastole to 1 at end-systole. `track_mm` is the error
    of `register(track=True)`, which can start from that frame; the others are those of live frames.
    """
    heart = Heartbeat.draw(modality, np.random.default_rng(seed), vigour, **_WINDOW)
    moments = [heart.at(0.6 + index / frames) for index in range(frames)]
    figures: dict[str, float] = {}
    for kind in "deformable", "rigid":
        scan = sf.prepare(heart.scan.image, modality=modality, rigid=kind == "rigid")
        fits = [scan.follow(moments[0].pair.echo)]
        began = clock()
        fits += [scan.follow(moment.pair.echo) for moment in moments[1:]]
        figures[f"{kind}_volumes_per_second"] = (frames - 1) / (clock() - began)
        errors = [moment.pair.error(fit.echo_to_scan) for moment, fit in zip(moments, fits, strict=True)]
        figures[f"{kind}_mm"] = max(errors)
        figures[f"{kind}_not_good"] = sum(fit.verdict != "good" for fit in fits)

    misses = []
    for moment, fit in zip(moments, fits, strict=True):
        points, truth = moment.pair.echo_points, moment.pair.scan_points
        best, found = fit_rigid(points, truth)(points), fit.rigid(points)
        gaps = best - truth, found - best, found - moment.probe(points)
        misses.append(np.linalg.norm(gaps, axis=2).mean(axis=1))
    figures |= zip(("rigid_floor_mm", "rigid_pose_mm", "probe_mm"), np.max(misses, 0).tolist(), strict=True)
    echo = sequence_of([moment.pair.echo for moment in moments])
    fusion = sf.register(echo, heart.scan.image, modality=modality, track=True)
    figures["phase_miss"] = moments[fusion.frame].contraction
    figures["track_mm"] = max(
        m.pair.error(fit.echo_to_scan) for m, fit in zip(moments, fusion.track, strict=True)
    )
    return figures


def main(hearts=6):
    rows = []
    for seed in range(1, hearts + 1):
        modality = "mr" if seed % 2 else "ct"
        figures = measure_tracking(seed, modality, frames=12)
        rows.append(
            {"Heart": seed, "Scan": modality} | {name: f"{value:.1f}" for name, value in figures.items()}
        )
    print_table("Tracking", rows)


if __name__ == "__main__":
    main()
