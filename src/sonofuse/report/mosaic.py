"""The page of a mosaic."""

from collections.abc import Mapping
from typing import Any

from sonofuse.core.image import Image
from sonofuse.report.page import VIEWER, render
from sonofuse.report.pictures import COLOURS
from sonofuse.report.viewer.scene import Layer, Pictures, View, grey_layer, maps_scene
from sonofuse.report.viewer.volumes import grey_limits


def mosaic_scene(image: Image, tissue: Image, first: Image, leading: Image, count: int) -> Pictures:
    """`first` is the first echo alone, and `leading` the number of the echo that weighs most in each voxel."""
    window = grey_limits(image.volume, shown := leading.volume > 0)[1]
    names = [f"Echo {number}" for number in range(1, count + 1)]
    colours = [COLOURS[index % len(COLOURS)] for index in range(count)]
    layers = {
        "image": grey_layer("Mosaic", window),
        "tissue": Layer(name="Tissue", kind="values", colours=("#000000", COLOURS[1]), window=(0, 1)),
        "first": grey_layer("First echo", window),
        "leading": Layer(name="Mostly from", kind="classes", colours=colours, names=names),
    }
    views = [
        View(name="Mosaic", under="image"),
        View(name="Tissue map", under="image", over="tissue", mix="tint"),
        View(name="The first echo alone", under="first"),
        View(name="Which echo weighs most", under="image", over="leading"),
    ]
    return Pictures(
        maps_scene(
            layers, {"image": image, "tissue": tissue, "first": first, "leading": leading}, shown, views
        )
    )


def mosaic_page(record: Mapping[str, Any], pictures: Pictures) -> str:
    scripts = VIEWER if pictures.scene else ()
    return render("mosaic.html", title="Mosaic", scripts=scripts, pictures=pictures, **record)
