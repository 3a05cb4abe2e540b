"""From frames to fitted mixtures, and from a mixture to a frame's maps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.filters.field_of_view import find_cone
from sonofuse.tissue.context import spatial
from sonofuse.tissue.context.context import Context, find_context
from sonofuse.tissue.lookup import look_up, plain_voxels
from sonofuse.tissue.mixture.levels import Levels
from sonofuse.tissue.mixture.mixture import Mixture, softmax
from sonofuse.tissue.mixture.samples import Samples

_FITTED_FRAMES = 5
_FEWEST_VOXELS = 64


@dataclass(frozen=True, eq=False)
class FrameMaps:
    probability: np.ndarray
    labels: np.ndarray
    confidence: np.ndarray | None


class EchoFrame:
    """One frame within a mask. It keeps what several fits and maps of that frame share."""

    def __init__(self, image: Image, mask: np.ndarray | None) -> None:
        self.image, self._mask = image, mask
        self._contexts: dict[int | Levels, Context] = {}

    @cached_property
    def cone(self) -> np.ndarray:
        return find_cone(self.image)

    @cached_property
    def region(self) -> np.ndarray:
        return self.cone if self._mask is None else self.cone & self._mask

    @cached_property
    def voxels(self) -> np.ndarray:
        """The frame, with 0 wherever it is masked or holds no measurement."""
        volume = plain_voxels(self.image.volume)
        for known in self._mask, self.image.field_of_view:
            volume = volume if known is None else np.where(known, volume, volume.dtype.type(0))
        return volume

    @cached_property
    def has_echo(self) -> bool:
        values = self.voxels[self.region]
        return len(values) >= _FEWEST_VOXELS and values.max() > max(values.min(), 0)

    def context(self, classes: int | Levels) -> Context:
        if classes not in self._contexts:
            whole = self.image.field_of_view is None  # colour Doppler is no part of the cone's outline
            outline = self.cone if whole else find_cone(replace(self.image, field_of_view=None))
            context = find_context(self.voxels, self.image.grid, outline, self.region, classes)
            self._contexts[classes] = self._contexts[context.levels] = context
        return self._contexts[classes]

    def maps(self, mixture: Mixture, mapped: int, paper: bool) -> FrameMaps:
        """`mapped` counts from 0. A mixture that was fitted without context is applied without it."""
        if paper:
            return FrameMaps(
                *look_up(self.voxels, lambda values: mixture.predict_proba(values).T, mapped), None
            )
        if not self.has_echo:
            shape = self.voxels.shape
            return FrameMaps(
                np.zeros(shape, np.float32), np.zeros(shape, np.uint8), np.zeros(shape, np.float32)
            )
        if mixture.levels is not None:
            return FrameMaps(
                *spatial.classify(self.voxels, self.region, self.context(mixture.levels), mixture, mapped)
            )
        priors = np.log(mixture.weights)[:, None]
        # Inside the cone a zero is the darkest value, not a missing one.
        voxels = np.maximum(self.voxels, np.float32(1e-20)) * self.region
        probability, labels = look_up(voxels, lambda x: softmax(mixture.ordered_evidence(x) + priors), mapped)
        return FrameMaps(probability, labels, self.region.astype(np.float32))


class Recording:
    """An image or sequence within a mask. Only its first frame stays in memory."""

    def __init__(
        self, image: Image, mask: np.ndarray | None, threshold: float | None, subsample: int
    ) -> None:
        self.image, self._mask, self._threshold, self._subsample = image, mask, threshold, subsample
        self._first = EchoFrame(image.frame(0), mask)
        self._tallies: dict[int | Levels, tuple[Samples, np.ndarray, Levels]] = {}

    def frame(self, index: int) -> EchoFrame:
        return EchoFrame(self.image.frame(index), self._mask) if index else self._first

    @cached_property
    def plain_samples(self) -> Samples:
        """The paper's rule: every k-th voxel in raster order, then those at or above the threshold."""
        parts = [frame.voxels.ravel()[:: self._subsample] for frame in self._spread_frames()]
        values = np.concatenate([part[(part > 0) & (part >= (self._threshold or 0))] for part in parts])
        if not len(values) or values.min() == values.max():
            raise self._nothing_to_fit()
        return Samples.from_values(values)

    def samples_in_context(self, classes: int | Levels) -> tuple[Samples, np.ndarray, Levels]:
        """Values after gain by their surroundings, the priors that those give, and the classes' levels."""
        if classes not in self._tallies:
            frames = (frame for frame in self._spread_frames() if frame.has_echo)
            if (first := next(frames, None)) is None:
                raise self._nothing_to_fit()
            context = first.context(classes)
            scale = spatial.Scale.from_volume(first.voxels, first.region, context)
            counts = self._tally(chain([first], frames), context.levels, scale)
            if np.count_nonzero(counts.any(1)) < 2:
                raise self._nothing_to_fit()
            self._tallies[classes] = (*spatial.tallied_samples(counts, context.levels, scale), context.levels)
        return self._tallies[classes]

    def _tally(self, frames: Iterable[EchoFrame], levels: Levels, scale: spatial.Scale) -> np.ndarray:
        counts = np.zeros((3, spatial.LEVEL_BINS + 1, spatial.VALUE_BINS))
        for frame in frames:
            fitted = (
                frame.region if self._threshold is None else frame.region & (frame.voxels >= self._threshold)
            )
            counts += spatial.tally(frame.voxels, fitted, self._subsample, frame.context(levels), scale)
        return counts

    def _spread_frames(self) -> Iterator[EchoFrame]:
        count = min(self.image.frames, _FITTED_FRAMES)
        return (self.frame(i * self.image.frames // count) for i in range(count))

    def _nothing_to_fit(self) -> InputError:
        limits = {
            "widen the mask": self._mask is not None,
            f"lower the threshold from {self._threshold or 0:g}": self._threshold is not None,
            f"lower subsample from {self._subsample:d}": self._subsample > 1,
        }
        remedy = ", or ".join(["Check the image", *(text for text, used in limits.items() if used)]) + "."
        return InputError(self.image.name, "leaves too few distinct positive values to fit", remedy)
