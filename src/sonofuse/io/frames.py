"""Several maps of a sequence that are computed together, a frame at a time."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sonofuse.core.image import Image, sequence
from sonofuse.io.images import write_image

SUFFIX = ".nii.gz"


def frame_by_frame(compute: Callable[[int], Mapping[str, np.ndarray]], like: Image) -> dict[str, Image]:
    """An image for each of the volumes that `compute` gives. Only the first and the latest frame are kept."""
    first, latest = compute(0), lru_cache(1)(compute)

    def frame(name: str, index: int) -> Image:
        return Image((latest(index) if index else first)[name], like.grid, provenance=like.provenance)

    return {name: sequence(partial(frame, name), like.frames, like.times) for name in first}


@contextmanager
def written_together(images: Mapping[str, Image], folder: Path) -> Iterator[Mapping[str, Image]]:
    """A file for each image. Sequences pass through scratch files, so each frame is computed once.

    It gives the same images, whose frames cost no computation for as long as it is open.
    """
    with ExitStack() as stack:
        frames = next(iter(images.values())).frames
        if frames > 1:
            spills = {name: stack.enter_context(tempfile.TemporaryFile(dir=folder)) for name in images}
            for index in range(frames):
                for name, spill in spills.items():
                    spill.write(images[name].frame(index).volume.data)
            images = {name: _spilled(images[name], spill) for name, spill in spills.items()}
        for name, image in images.items():
            write_image(image, folder / f"{name}{SUFFIX}")
        yield images


def _spilled(image: Image, spill: BinaryIO) -> Image:
    def frame(index: int) -> Image:
        spill.seek(index * image.volume.nbytes)
        volume = np.frombuffer(spill.read(image.volume.nbytes), image.volume.dtype)
        return Image(volume.reshape(image.grid.shape), image.grid)

    return replace(image, load_frame=frame)
