"""Accuracy and verdicts of the default registration, with the bundled models.

The scans are real. A real-look echo is made of a real patient's 2D views. The others are simulated from their
scan: in data/pairs by another simulator than ours, and for acdc/train by ours. A pair gets one start in each row.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import sonofuse as sf
from benchmarks.estimates import outcomes, report
from benchmarks.pairs import (
    DATA,
    GROUPS,
    load_pair,
    posed,
    real_look_pairs,
    whole_heart_pairs,
    with_slipped_slices,
    zoomed_on_valve,
)
from benchmarks.tables import print_table
from sonofuse.core.transforms import Affine, fit_rigid, random_rotation, rotation
from sonofuse.evaluation.starts import any_start, near_start, shuffle_axes
from sonofuse.filters.resample import resample
from sonofuse.io.points import read_point_pairs
from sonofuse.simulation.pairs import Pair, pair_for_scan

SUCCESS, GROSS = 5.0, 15.0  # mm


def near(pair, rng):
    return posed(pair, near_start(pair.echo_points, pair.scan_points, rng))


def anywhere(pair, rng):
    """A random pose and axis order; one time in three the echo is resampled obliquely too."""
    echo = resliced(pair.echo, rng, 1.1) if rng.uniform() < 1 / 3 else pair.echo
    pair = replace(pair, echo=shuffle_axes(echo, rng), scan=shuffle_axes(pair.scan, rng))
    return posed(pair, any_start(rng))


def resliced(image, rng, step):
    """The image on a grid at a random angle, padded with zeros."""
    axes = random_rotation(rng)
    corners = image.grid.points(image.volume > 0)[::97] @ axes
    grid = sf.Grid(
        tuple(np.ptp(corners, axis=0) / step + 3), (step,) * 3, axes @ (corners.min(axis=0) - step), axes
    )
    return sf.Image(resample(image.volume, image.grid, grid).astype(image.volume.dtype), grid)


def with_cone(pair, degrees, aside=0.0):
    """The echo cut to a narrower cone, turned `aside` degrees. Its probe must be at the origin, facing z."""
    grid = pair.echo.grid
    z, y, x = (
        grid.origin[a] + grid.step[a] * i
        for a, i in zip((2, 1, 0), np.indices(grid.shape, sparse=True), strict=True)
    )
    inside = (np.abs(np.degrees(np.arctan2(x, z)) - aside) < degrees) & (
        np.abs(np.degrees(np.arctan2(y, z))) < degrees
    )
    return replace(pair, echo=sf.Image(pair.echo.volume * inside, grid))


def real_look_runs(rng) -> Iterator[tuple[str, Pair, dict]]:
    for split in "test", "train":
        for pair in real_look_pairs(split):
            yield f"`{split}`, any start", anywhere(pair, rng), {}
            yield f"`{split}`, near start", near(pair, rng), {}


def shared_runs(rng) -> Iterator[tuple[str, Pair, dict]]:
    for group in "plain", "strained", "dropout", "ct":
        for pair in map(load_pair, GROUPS[group]):
            yield f"{group}, any start", anywhere(pair, rng), {}
            yield f"{group}, near start", near(pair, rng), {}
            if group == "strained":
                yield "strained, near start, `--rigid`", near(pair, rng), {"rigid": True}
            if group == "plain":
                yield "cone of ±26°, any start", anywhere(with_cone(pair, 26), rng), {}
                oblique = replace(pair, scan=resliced(pair.scan, rng, 1.5))
                yield "resliced MR, any start", anywhere(oblique, rng), {}
                for share, some in (0.4, "two in five"), (1, "all"):
                    yield (
                        f"{some} slices slipped, any start",
                        anywhere(with_slipped_slices(pair, rng, share), rng),
                        {},
                    )


def valve_runs(rng) -> Iterator[tuple[str, Pair, dict]]:
    for view in "transoesophageal", "aortic", "mitral":
        for pair in whole_heart_pairs(view, rng):
            yield f"{view.replace('transoesophageal', 'wide')} view of data/hearts", anywhere(pair, rng), {}
    for valve in "aortic", "mitral":
        for pair in map(load_pair, 5 * GROUPS["ct"]):
            yield f"{valve} crop of the CT pairs", anywhere(zoomed_on_valve(pair, valve, rng), rng), {}


def real_tee():
    """The mean error in mm of the real TEE's first frame on another person's CT, and its frames' verdicts."""
    echo, scan = sf.read(DATA / "echo3d" / "TEE_aortic_4d.nii.gz"), sf.read(DATA / "ct" / "ct.nii.gz")
    pair = Pair(
        echo, scan, *(side.positions for side in read_point_pairs(DATA / "echo3d" / "TEE_to_ct_points.csv"))
    )
    fusion = sf.register(echo, scan, frame=0, track=True)
    return pair.error(fusion.echo_to_scan), fusion.track.verdicts


def simulated_runs(subjects, rng) -> Iterator[tuple[str, Pair, dict]]:
    files = sorted((DATA / "acdc" / "train").glob("*_ED.nii.gz"))
    for path in (files[i * len(files) // subjects] for i in range(subjects)):
        scan, labels = sf.read(path), sf.read(str(path).replace(".nii", "_gt.nii"))

        def pair(scan=scan, labels=labels, **options):
            usual = {"half_angle": 38, "flaws": rng.uniform(0, 0.5), "missing_wall": False, "strain": 3}
            return pair_for_scan(scan, labels, rng, view="apical", **usual | options)

        plain, options = pair(), {"modality": "mr"}
        yield "plain, near start", near(plain, rng), options
        yield "plain, any start", anywhere(plain, rng), options
        yield (
            "missing wall, any start",
            anywhere(pair(missing_wall=True, flaws=rng.uniform(0.3, 0.8)), rng),
            options,
        )
        yield "cone of ±26°, any start", anywhere(pair(half_angle=26), rng), options
        yield "resliced MR, any start", anywhere(replace(plain, scan=resliced(scan, rng, 1.5)), rng), options


def failing_runs(rng) -> Iterator[tuple[str, Pair, dict]]:
    """Inputs that may defeat the method. Then the verdict must not be `good`."""
    brain, names = load_pair("T1"), GROUPS["plain"] + GROUPS["ct"]
    for pair in map(load_pair, names):
        options = {"modality": "ct" if pair.scan.volume.min() < 0 else "mr"}
        for factors in (1.4,) * 3, (0.6,) * 3, (1, 1, 1.4), (1, 1, 0.6):
            yield "spacing wrong by 40%", posed(pair, Affine.from_linear(np.diag(factors))), options
        for aside in -30, 30:
            yield "cone beside the LV", near(with_cone(pair, 16, aside), rng), options
        heights = pair.scan.grid.to_indices(pair.scan_points)[:, 2]
        for part in slice(int(heights.mean()) + 1), slice(int(heights.mean()), None):
            box = (part, slice(None), slice(None))
            half = sf.Image(pair.scan.volume[box], pair.scan.grid.cropped(box))
            yield "half the stack", near(replace(pair, scan=half), rng), options
        best, middle = fit_rigid(pair.echo_points, pair.scan_points), pair.scan_points.mean(axis=0)
        for degrees in 60, 120, 180:
            roll = Affine.from_linear(rotation(best.linear[:, 2] * np.radians(degrees)), about=middle)
            yield "wrong roll forced by `--start`", pair, options | {"start": roll @ best}
        noise = rng.integers(1, 255, pair.echo.grid.shape, np.uint8) * (pair.echo.volume > 0)
        yield "noise for an echo", near(replace(pair, echo=sf.Image(noise, pair.echo.grid)), rng), options
        onto = Affine.from_linear(np.eye(3), middle - brain.echo.grid.centre)
        yield "brain echo on a heart", replace(pair, echo=posed(brain, onto).echo), options
        onto = Affine.from_linear(np.eye(3), brain.scan.grid.centre - pair.echo_points.mean(axis=0))
        yield "heart echo on a brain", replace(posed(pair, onto), scan=brain.scan), {"modality": "mr"}


def summarise(found):
    for name in dict.fromkeys(one.name for one in found):
        errors, good = np.transpose([(one.error, one.verdict == "good") for one in found if one.name == name])
        good = good > 0
        yield {
            "Kind": name,
            "Pairs": len(errors),
            "Median error, mm": f"{np.median(errors):.1f}",
            f"Under {SUCCESS:g} mm": int((errors < SUCCESS).sum()),
            f"Over {GROSS:g} mm": int((errors > GROSS).sum()),
            "Called `good`": int(good.sum()),
            "Worst `good`, mm": f"{errors[good].max():.1f}" if good.any() else "",
        }


def aligned_motion(subjects=10):
    """How far the deformable result moves points, beyond the rigid one, where the truth is rigid."""
    rng, motions = np.random.default_rng(3), []
    for path in sorted((DATA / "acdc" / "test").glob("*_ED.nii.gz"))[:subjects]:
        labels = sf.read(str(path).replace(".nii", "_gt.nii"))
        pair = pair_for_scan(
            sf.read(path), labels, rng, view="apical", half_angle=38, flaws=0.25, missing_wall=False
        )
        pair = posed(pair, fit_rigid(pair.echo_points, pair.scan_points))
        fusion = sf.register(pair.echo, pair.scan)
        motions.append(
            np.linalg.norm(
                fusion.echo_to_scan(pair.echo_points) - fusion.rigid(pair.echo_points), axis=1
            ).mean()
        )
    return motions


def main(subjects=20):
    runs = {
        "Real-look pairs": real_look_runs(np.random.default_rng(4)),
        "data/pairs": shared_runs(np.random.default_rng(0)),
        "Pairs simulated from acdc/train": simulated_runs(subjects, np.random.default_rng(1)),
        "Valve views, any start": valve_runs(np.random.default_rng(5)),
    }
    found = []
    for title, some in runs.items():
        found += (own := outcomes(some))
        print_table(title, summarise(own))
    kinds = {"Real look": ("`test`",), "Plain": ("plain",), "Missing wall": ("missing", "dropout")}
    kinds["Valve views"] = ("aortic view", "mitral view", "ct")
    report({kind: [one for one in found if one.name.startswith(names)] for kind, names in kinds.items()})
    print("The real TEE: {:.1f} mm, with frames {}".format(*real_tee()))
    print_table("Provoked failures", summarise(outcomes(failing_runs(np.random.default_rng(2)))))
    motions = aligned_motion()
    print(f"Deformation of aligned pairs: mean {np.mean(motions):.2f} mm, at most {max(motions):.2f} mm")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=20)
    main(**vars(parser.parse_args()))
