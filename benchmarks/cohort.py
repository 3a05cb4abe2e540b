"""A batch of many cases: its memory, and its speed against single calls in a warm process."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import sonofuse as sf
from sonofuse.io.tables import write_table
from sonofuse.simulation.pairs import simulate_pair

_WINDOW = {"view": "apical", "half_angle": 38, "flaws": 0.3, "missing_wall": False}


def measure_cohort(cases: int = 100, subjects: int = 4) -> dict[str, float]:
    """Both jobs with their reports, on a few simulated pairs in turn.

    `speed` is the batch's cases a second, start-up included, over that of single calls. Memory is that of the
    batch's worker processes together, and of the caller: the most seen as a case ended, in each half of the run.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder, pairs = Path(scratch), []
        for seed in range(subjects):
            pair = simulate_pair("mr", np.random.default_rng(seed), **_WINDOW)
            pairs.append({"echo": folder / f"echo{seed}.nii", "scan": folder / f"mr{seed}.nii"})
            sf.write(pair.echo, pairs[-1]["echo"])
            sf.write(pair.scan, pairs[-1]["scan"])
        rows = [{"case": f"case{n}", "modality": "mr"} | pairs[n % subjects] for n in range(cases)]
        write_table(folder / "cases.csv", rows)

        for _ in range(2):  # the first round warms the process
            began = time.perf_counter()
            for files in pairs:
                sf.characterize(files["echo"]).save(folder / "tissue")
                sf.register(**files, modality="mr").save(folder / "fusion")
            single = (time.perf_counter() - began) / subjects

        caller, memory = psutil.Process(), []

        def watch(step: str, done: float) -> None:
            memory.append(
                [sum(p.memory_info().rss for p in group) for group in (caller.children(), [caller])]
            )

        began = time.perf_counter()
        cohort = sf.batch(folder / "cases.csv", folder / "out", progress=watch)
        each, began = (time.perf_counter() - began) / cases, time.perf_counter()
        sf.batch(folder / "cases.csv", folder / "out")
        resuming = time.perf_counter() - began
    first, second = (half.max(axis=0) / 1e6 for half in np.array_split(np.array(memory[1:]), 2))
    return {
        "errors": sum(bool(case.error) for case in cohort.cases),
        "single_seconds": single,
        "batch_seconds": each,
        "speed": single / each,
        "second_run_seconds": resuming,
        "workers_first_half_mb": first[0],
        "workers_second_half_mb": second[0],
        "caller_first_half_mb": first[1],
        "caller_second_half_mb": second[1],
    }


if __name__ == "__main__":
    for name, value in measure_cohort(*map(int, sys.argv[1:])).items():
        print(f"{name}: {value:.2f}")
