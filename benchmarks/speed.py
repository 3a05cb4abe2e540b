"""Speed against the peers, as ratios in one run, and the time and memory of every command."""

import compileall
import os
import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import sonofuse as sf
from benchmarks import peers, reading, tissue
from benchmarks.mosaics import crops
from benchmarks.pairs import DATA, GROUPS, load_pair, near_starts, posed
from benchmarks.processes import best_time, run_process
from benchmarks.tables import print_table
from sonofuse.core.parallel import own_threads
from sonofuse.evaluation.starts import any_start
from sonofuse.filters.denoise import non_local_means
from sonofuse.filters.resample import resample
from sonofuse.filters.smooth import gaussian
from sonofuse.io.tables import write_table
from sonofuse.registration.methods.anatomical.chambers import Chambers
from sonofuse.registration.methods.anatomical.method import AnatomicalMethod
from sonofuse.registration.methods.anatomical.walls import WallTuning
from sonofuse.registration.methods.sides import Source, Target
from sonofuse.simulation.beating import Heartbeat, sequence_of

TTE = DATA / "echo3d" / "TTE.mhd"
_DIPY = """
import time, numpy as np
from dipy.denoise.nlmeans import nlmeans
noisy = np.load("noisy.npy")
for method in "classic", "blockwise":
    for search in 1, 2:
        for sigma in 0.7, 1.0:
            start = time.perf_counter()
            out = nlmeans(noisy, sigma * {noise}, patch_radius=1, block_radius=search, rician=False, method=method)
            print(time.perf_counter() - start, ((out - np.load("clean.npy")) ** 2).mean())
"""


def row(work, ours, peer=None, theirs=None, note=""):
    against = {"Peer": f"{peer}, {theirs:.2f} s", "Times faster": f"{theirs / ours:.1f}"} if peer else {}
    return (
        {"Work": work, "sonofuse": f"{ours:.2g} s", "Peer": "", "Times faster": ""} | against | {"Note": note}
    )


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def cardiac(folder):
    """Each timed run is a new pose of a plain pair, from uncompressed files, and its error is checked."""
    rng, times, errors = np.random.default_rng(0), [], []
    sf.register(*(getattr(load_pair("mr110"), side) for side in ("echo", "scan")))
    paths = folder / "echo.nii", folder / "scan.nii"
    peers.Files.write(load_pair("mr110"), folder)
    run_process("register", *paths, "--out", folder / "first")  # which may compile
    for name in GROUPS["plain"]:
        (pair,) = near_starts(name, 1, seed=7)
        theirs = peers.niftyreg(peers.Files.write(pair, folder))
        near, near_time = timed(lambda: sf.register(*paths))
        whole, peak = run_process("register", *paths, "--out", folder / name)
        whole_error = pair.error(sf.Fusion.load(folder / name).echo_to_scan)
        stages = stages_alone(pair, folder)
        far = posed(pair, any_start(rng))
        peers.Files.write(far, folder)
        anywhere, any_time = timed(lambda: sf.register(*paths))
        times.append((theirs.seconds, near_time, any_time, whole, peak, *stages))
        their_error = min(pair.error(lambda _, at=at: at) for at in (theirs.rigid, theirs.deformable))
        errors.append(
            (their_error, pair.error(near.echo_to_scan), far.error(anywhere.echo_to_scan), whole_error)
        )
    theirs, near, anywhere, whole, peak, stages, their_stages = np.median(times, axis=0)
    their_error, *ours = np.median(errors, axis=0)
    notes = [f"{error:.1f} mm against {their_error:.1f} mm" for error in ours]
    yield row("`register()` from files, near start", near, "NiftyReg", theirs, notes[0])
    yield row("The same from any start", anywhere, "NiftyReg, near start", theirs, notes[1])
    yield row(
        "`sonofuse register`, with all outputs", whole, "NiftyReg", theirs, f"{notes[2]}; {peak:.0f} MB"
    )
    yield row("Rigid and deformable stages alone", stages, "NiftyReg on the edge maps", their_stages)
    yield from (row(work, seconds, "NiftyReg", theirs, note) for work, seconds, note in without_a_peer())


def without_a_peer():
    """Work for which a NiftyReg run is only the yardstick: a live frame of 160³ voxels, and a segmentation."""
    heart = Heartbeat.draw(
        "ct", np.random.default_rng(2), view="apical", half_angle=38, flaws=0.3, missing_wall=False
    )
    pairs = [heart.at(index / 10).pair for index in range(8)]
    own = pairs[0].echo.grid
    grid = own.with_step(own.step * own.size / 160)
    frames = [sf.Image(resample(pair.echo.volume, own, grid, dtype=np.uint8), grid) for pair in pairs]
    for rigid, work in (True, "A live frame, rigid"), (False, "A live frame, with deformation"):
        scan = sf.prepare(heart.scan.image, rigid=rigid)
        scan.follow(frames[0])
        fits, seconds = timed(lambda scan=scan: [scan.follow(frame) for frame in frames[1:]])
        errors = [pair.error(fit.echo_to_scan) for pair, fit in zip(pairs[1:], fits, strict=True)]
        yield (
            work,
            seconds / len(fits),
            f"{np.mean(errors):.1f} mm over a beat" + ", with its contraction" * rigid,
        )
    for name, image in (
        ("echo", load_pair("mr101").echo),
        ("CT", load_pair("ct1").scan),
        ("MR", load_pair("mr102").scan),
    ):
        yield f"`segment()`, {name}", best_time(partial(sf.segment, image)), ""


@own_threads
def stages_alone(pair, folder):
    """Our search, fit and verdict, and NiftyReg given our two edge maps on their small working grids."""
    sides = Source(pair.echo), Target(pair.scan, modality="mr")
    seen = [side.detection for side in sides]
    for name, found in zip(("echo", "scan"), seen, strict=True):
        sf.write(sf.Image(found.prediction.edges, found.prediction.grid), folder / f"{name}.nii")
    sf.write(
        sf.Image(seen[0].prediction.known.astype(np.uint8), seen[0].prediction.grid), folder / "mask.nii"
    )
    _, ours = timed(lambda: AnatomicalMethod().align(*sides, None, rigid=False))
    return ours, peers.niftyreg_commands(peers.Files(folder, pair.echo_points, small=False))


def brain(folder):
    pairs = [pair for name in GROUPS["resect"] for pair in near_starts(name, 2, seed=7)]
    sf.register(pairs[0].echo, pairs[0].scan, modality="mr")
    ours = []
    for pair in pairs:
        peers.Files.write(pair, folder)
        fusion, seconds = timed(lambda: sf.register(folder / "echo.nii", folder / "scan.nii", modality="mr"))
        ours.append((seconds, pair.error(fusion.echo_to_scan)))
    theirs = {}
    for name in "NiftyReg", "elastix":
        runs = [peers.measure(peers.PEERS[name], pair) for pair in pairs]
        errors = (np.mean([run[stage] for run in runs]) for stage in ("rigid", "deformable"))
        theirs[name] = np.median([run["seconds"] for run in runs]), min(errors)
    seconds, error = np.mean(ours, axis=0)
    note = f"{error:.1f} mm against " + ", ".join(
        f"{name} {miss:.1f} mm" for name, (_, miss) in theirs.items()
    )
    close = [(name, taken) for name, (taken, miss) in theirs.items() if miss <= 2]
    yield row(
        "RESECT without training", seconds, *min(close, key=lambda peer: peer[1], default=()), note=note
    )


def denoising(folder, noise=25.0):
    """A real CT with added noise: each tool's fastest setting that reaches the weaker one's best PSNR."""
    clean = np.clip(sf.read(DATA / "ct" / "ct.nii.gz").volume, -200, 600).astype(np.float32) + 400
    noisy = clean + noise * np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    np.save(folder / "clean.npy", clean)
    np.save(folder / "noisy.npy", noisy)
    command = [peers.environment("dipy"), "-c", _DIPY.format(noise=noise)]
    printed = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    runs = np.array(printed.split(), float).reshape(-1, 2)
    settings = [
        partial(non_local_means, noisy, share * noise, search)
        for search in (1, 2)
        for share in (0.6, 0.7, 0.8, 1)
    ]
    own = np.array([(best_time(run), ((run() - clean) ** 2).mean()) for run in settings])
    reached = max(own[:, 1].min(), runs[:, 1].min())
    (ours, error), (theirs, their_error) = (
        min(tried[tried[:, 1] <= reached].tolist()) for tried in (own, runs)
    )
    note = " against ".join(f"{10 * np.log10(800**2 / square):.2f} dB" for square in (error, their_error))
    yield row("Non-local means", ours, "DIPY", theirs, note)


def single_steps(folder):
    figures = tissue.speed(DATA)
    for kind in "8-bit", "float32":
        ours, theirs = figures[f"paper, {kind}, slowest family, s"], figures[f"scikit-learn, {kind}, s"]
        yield row(f"`characterize(paper=True)`, TTE, {kind}", ours, "scikit-learn", theirs, "slowest family")
    ours, theirs = figures["default, 8-bit, slowest family, s"], figures["scikit-learn, 8-bit, s"]
    yield row("`characterize()`, TTE", ours, "scikit-learn", theirs, "slowest family")
    series = reading.time_ct_series()
    yield row("Reading a 500-slice CT series", series["sonofuse"], "SimpleITK", series["simpleitk"])

    echo, pair = sf.read(TTE), load_pair("mr101")
    sides = Source(pair.echo), Target(pair.scan, modality="mr")
    seen = [side.detection for side in sides]
    ours, theirs = Chambers.from_pair(seen[0].prediction, seen[1].prediction, scan_is_echo=False)
    level = ours.level(theirs, WallTuning())
    pose = sf.register(pair.echo, pair.scan).rigid
    deform = own_threads(partial(AnatomicalMethod().deform, level, pose, pair.echo.grid, seen[0].pose.size))
    for work, run in (
        ("Edge map of the TTE", partial(sf.edge_map, echo, "us")),
        ("The deformable stage", deform),
    ):
        with patch.dict(os.environ, SONOFUSE_THREADS="1"):
            alone = best_time(run, 7)
        yield row(work, best_time(run, 7), "one thread", alone)
    yield row("`sonofuse --help`", min(run_process("--help")[0] for _ in range(5)))
    first, _ = run_process("demo", "--out", folder / "demo", NUMBA_CACHE_DIR=str(folder / "cache"))
    again, _ = run_process("demo", "--out", folder / "demo", NUMBA_CACHE_DIR=str(folder / "cache"))
    yield row("`sonofuse demo`, first run", first, note=f"then {again:.1f} s")


def every_command(folder):
    """Each command, and the function behind it in a warm process, on inputs of three sizes."""
    pair, heart, flat = (
        load_pair("ct1"),
        DATA / "pairs" / "ct1",
        DATA / "camus/native/patient0001_4CH_ED.nii.gz",
    )
    fine = pair.scan.grid.with_step(pair.scan.grid.step * pair.scan.grid.size / (512, 512, 400))
    sf.write(
        sf.Image(resample(pair.scan.volume, pair.scan.grid, fine).astype(np.int16), fine),
        large_ct := folder / "ct.nii",
    )
    still = sf.read(TTE)
    frames = [replace(still, volume=gaussian(still.volume, 0.1 * n).astype(np.uint8)) for n in range(10)]
    sf.write(sequence_of(frames), moving := folder / "echo4d.nii")
    echo, ct, mr = heart / "echo.nii.gz", DATA / "ct/ct.nii.gz", DATA / "acdc/test/patient101_ED.nii.gz"
    sf.register(echo, ct).save(result := folder / "result")
    file = folder / "anew.nii.gz"
    to_file = "--out", file
    for name, path in ("2D", flat), ("TTE", TTE), ("large CT", large_ct):
        yield _both_ways(f"info, {name}", partial(sf.info, path), path)
        yield _both_ways(f"convert, {name}", partial(sf.convert, path, file), path, file)
    for name, path in ("2D", flat), ("TTE", TTE), ("10 TTEs", moving):
        yield _both_ways(f"tissue, {name}", partial(_each_frame, path), path, "--out", folder / "tissue")
    for name, path in ("2D", flat), ("TTE", TTE):
        call = partial(sf.speckle, path, dynamic_range=60)
        yield _both_ways(f"speckle, {name}", call, path, "--dynamic-range", 60, "--out", folder / "speckle")
    for name, path, model in ("TTE", TTE, "us"), ("large CT", large_ct, "ct"):
        yield _both_ways(
            f"edges, {name}", partial(sf.edge_map, path, model), path, "--model", model, *to_file
        )
    for name, *paths in ("CT", echo, ct), ("large CT", echo, large_ct), ("10 TTEs", moving, mr):
        yield _both_ways(
            f"register, {name}", partial(sf.register, *paths), *paths, "--out", folder / "fusion"
        )
    for name, path in ("MR", mr), ("TTE", TTE), ("large CT", large_ct):
        yield _both_ways(f"segment, {name}", partial(sf.segment, path), path, "--out", folder / "heart")
    halves = [folder / f"{name}.nii" for name in "ab"]
    for half, path in zip(crops(still, 2, np.random.default_rng(0)), halves, strict=True):
        sf.write(half, path)
    yield _both_ways(
        "mosaic, two parts of the TTE", partial(sf.mosaic, halves), *halves, "--out", folder / "joined"
    )
    sf.register(echo, study := DATA / "formats/sunnybrook_cine").save(on_study := folder / "on_study")
    call = partial(sf.export, on_study, echo, study, out=folder / "dicom", force=True)
    yield _both_ways("export", call, on_study, echo, study, "--force", "--out", folder / "dicom")
    for name, path in ("CT", ct), ("large CT", large_ct):
        call = partial(sf.apply, result, path, to="echo")
        yield _both_ways(f"apply, {name}", call, result, path, "--to", "echo", *to_file)
    points = heart / "points.csv"
    yield _both_ways("evaluate", partial(sf.evaluate, result, points=points), result, "--points", points)
    out = folder / "simulated"
    yield _both_ways("simulate", partial(sf.simulate, "us", out), "--modality", "us", "--out", out)
    for count in 1, 10:
        write_table(
            cases := folder / "cases.csv", [{"case": n, "echo": echo, "scan": ct} for n in range(count)]
        )
        yield _once(f"batch, {count} of the CT pair", cases, "--out", folder / f"cohort_{count}")
    for count in 6, 60:
        labels = sorted((DATA / "acdc/train").glob("*_gt.nii.gz"))[:count]
        rows = [{"image": str(path).replace("_gt", ""), "labels": path} for path in labels]
        write_table(cases := folder / "training.csv", rows)
        yield _once(f"train, {count} MRs", cases, "--out", folder / f"{count}.safetensors")


def _both_ways(name, call, *words):
    warm = best_time(call, 2)
    return _once(name, *words) | {"Python, s": f"{warm:.2f}"}


def _once(name, *words):
    seconds, peak = run_process(name.partition(",")[0], *words)
    return {"Work": name, "Python, s": "", "Command, s": f"{seconds:.2f}", "Peak MB": f"{peak:.0f}"}


def _each_frame(path):
    probability = sf.characterize(path).probability
    for index in range(probability.frames):
        probability.frame(index)


def main():
    peers.require_niftyreg()
    compileall.compile_dir(Path(sf.__file__).parent, quiet=1)  # as pip does, but not for an editable install
    with tempfile.TemporaryDirectory() as name:
        for part in cardiac, brain, single_steps, denoising:
            print_table(part.__name__.replace("_", " ").capitalize(), part(Path(name)))
        print_table("Every command", every_command(Path(name)))


if __name__ == "__main__":
    main()
