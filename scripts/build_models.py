"""Rebuild the bundled models: all of them, or those named on the command line."""

import sys

from sonofuse.cli.terminal import progress_bar
from sonofuse.models.catalogue import WEIGHTS
from sonofuse.models.recipes import RECIPES

for name in sys.argv[1:] or RECIPES:
    path = WEIGHTS / f"{name}.safetensors"
    with progress_bar() as progress:
        RECIPES[name].build(progress).save(path)
    print(f"{name}: {path.stat().st_size / 1e6:.1f} MB")
