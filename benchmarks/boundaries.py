"""Forests trained on real images, against the gradient magnitude: boundary F-measure on other subjects.

The gradient's scale and threshold are tuned on the test images themselves, which favours it.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import add
from pathlib import Path

import numpy as np

import sonofuse as sf
from benchmarks.pairs import DATA, WORK
from benchmarks.tables import print_table
from sonofuse.evaluation.boundaries import count_boundaries
from sonofuse.filters.field_of_view import find_cone
from sonofuse.filters.morphology import erode
from sonofuse.filters.phase import gradient, magnitude
from sonofuse.filters.smooth import masked_gaussian
from sonofuse.io.images import read_labels
from sonofuse.io.tables import write_table

TOLERANCE = 2.0  # pixels in CAMUS, mm in ACDC
SIGMAS = {"camus": (0.5, 1, 2, 3, 4, 6), "acdc": (0, 0.75, 1.5, 2.25, 3)}


def labelled(name: str, split: str) -> list[tuple[Path, Path]]:
    masks = sorted((DATA / name / split).resolve().glob("*_gt.*"))
    return [(mask.with_name(mask.name.replace("_gt", "")), mask) for mask in masks]


def trained(name: str, effort: float = 1.0) -> sf.Model:
    """A forest for one data set. It is left in `benchmarks/work/`, where `--model` can name it again."""
    manifest = WORK / f"{name}.csv"
    write_table(
        manifest, ({"image": str(image), "labels": str(mask)} for image, mask in labelled(name, "train"))
    )
    return sf.train(manifest, out=WORK / f"{name}.safetensors", effort=effort)


def gradient_edges(image: sf.Image, known: np.ndarray, sigma: float) -> np.ndarray:
    """From 0 to 1, within each slice: the labels are drawn there, and ACDC's slices are too thick for more."""
    smooth = masked_gaussian(image.volume.astype(np.float32), known, (0, *(sigma / image.grid.step[1::-1])))
    strength = magnitude(gradient(smooth)[:2])
    return np.minimum(strength / np.quantile(strength[erode(known)], 0.999), 1)


def scores(name: str, model: sf.Model | None, images: int | None = None) -> dict[str, dict[str, float]]:
    """Precision, recall and F-measure of the best-tuned gradient and of a model, on the first test images."""
    cases = []
    for path, mask in labelled(name, "test")[:images]:
        image = sf.read(path)
        cases.append((image, read_labels(mask, image.grid), find_cone(image)))

    def score(edges: Callable[[sf.Image, np.ndarray], np.ndarray]) -> dict[str, float]:
        counts = (
            count_boundaries(edges(image, known), labels, known, TOLERANCE) for image, labels, known in cases
        )
        return reduce(add, counts).scores()

    tried = {
        f"gradient, σ = {sigma:g}": score(partial(gradient_edges, sigma=sigma)) for sigma in SIGMAS[name]
    }
    best = dict([max(tried.items(), key=lambda item: item[1]["f_measure"])])
    return (
        best if model is None else best | {"forest": score(lambda image, _: sf.edge_map(image, model).volume)}
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=SIGMAS, default=list(SIGMAS))
    parser.add_argument("--model", help="a model to score, in place of training one")
    parser.add_argument("--effort", type=float, default=1.0, help="of the training")
    parser.add_argument("--images", type=int, help="how many test images; by default, all")
    options = parser.parse_args(arguments)
    rows = []
    for name in options.data:
        model = sf.load_model(options.model) if options.model else trained(name, options.effort)
        found = scores(name, model, options.images)
        baseline = next(iter(found.values()))["f_measure"]
        for label, figures in found.items():
            texts = {key.replace("_", "-").capitalize(): f"{value:.2f}" for key, value in figures.items()}
            rows.append(
                {"Data": name, "Edges": label} | texts | {"Ratio": f"{figures['f_measure'] / baseline:.1f}"}
            )
    print_table("Boundaries within 2 pixels (CAMUS) or 2 mm (ACDC)", rows)


if __name__ == "__main__":
    main()
