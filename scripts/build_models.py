"""Rebuild the bundled models: all of them, or those named on the command line."""

import sys

from sonofuse.cli.terminal import progress_bar
from sonofuse.edges.bundled import RECIPES, build_model
from sonofuse.edges.model_file import BUNDLED_FOLDER, write_model

for name in sys.argv[1:] or RECIPES:
    path = BUNDLED_FOLDER / f"{name}.safetensors"
    with progress_bar() as progress:
        write_model(build_model(name, *RECIPES[name], progress), path)
    print(f"{name}: {path.stat().st_size / 1e6:.1f} MB")
