"""From frames to fitted mixtures, and from a mixture to a frame's maps."""

from functools import cached_property

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.filters.field_of_view import find_cone
from sonofuse.tissue.context.context import Surroundings
from sonofuse.tissue.context.posterior import classify
from sonofuse.tissue.lookup import look_up, plain_voxels
from sonofuse.tissue.marks import find_marks
from sonofuse.tissue.mixture.mixture import Mixture
from sonofuse.tissue.mixture.samples import Samples
from sonofuse.tissue.scale import Scale

_FITTED_FRAMES = 5
_FITTED_VOXELS = 60_000
_FEWEST_VOXELS = 64


class EchoFrame:
    """One frame within a mask. It keeps what several fits and maps of that frame share."""

    def __init__(self, image: Image, mask: np.ndarray | None, first: EchoFrame | None = None) -> None:
        """Given the `first` frame of its sequence, it takes the scale and the levels from there."""
        self.image, self._mask, self._first = image, mask, first

    @cached_property
    def scale(self) -> Scale:
        return self._first.scale if self._first else Scale.from_image(self.image, self._mask)

    @cached_property
    def grey(self) -> np.ndarray:
        return self.scale.grey(self.image.volume)

    @cached_property
    def cone(self) -> np.ndarray:
        """With any colour Doppler, which is no part of the outline."""
        return find_cone(Image(self.grey, self.image.grid))

    @cached_property
    def region(self) -> np.ndarray:
        return self._known(self.cone)

    @cached_property
    def measured(self) -> np.ndarray:
        """The region without what is drawn on it."""
        if self.image.grid.ndim == 3 or not self.region.any():
            return self.region
        return self.region & ~find_marks(self.grey[0], self.region[0])

    @cached_property
    def voxels(self) -> np.ndarray:
        """The stored values, with 0 wherever they are masked or hold no measurement."""
        return self._known(plain_voxels(self.image.volume))

    @cached_property
    def has_echo(self) -> bool:
        return bool(np.count_nonzero(self.measured) >= _FEWEST_VOXELS and self.grey.any(where=self.measured))

    @cached_property
    def surroundings(self) -> Surroundings:
        window = self._first.surroundings.window if self._first else None
        return Surroundings(self.grey, self.image.grid, self.cone, self.measured, window)

    def maps(self, mixture: Mixture, mapped: int, paper: bool) -> dict[str, np.ndarray]:
        """`mapped` counts from 0."""
        names, shape = ("probability", "labels", "confidence"), self.image.grid.shape
        if paper:
            maps = look_up(self.voxels, lambda values: mixture.predict_proba(values).T, mapped)
            return dict(zip(names, maps, strict=False))
        if not self.has_echo:
            return {name: np.zeros(shape, np.uint8 if name == "labels" else np.float32) for name in names}
        scale = self.scale.for_mixture(mixture.means[0])
        context = self.surroundings.context(scale, mixture.means)
        found = dict(
            zip(names, classify(self.grey, self.measured, context, scale, mixture, mapped), strict=True)
        )
        if self.measured is not self.region:
            found["probability"][self.region & ~self.measured] = 1 / mixture.classes
        return found

    def _known(self, volume: np.ndarray) -> np.ndarray:
        for known in self._mask, self.image.field_of_view:
            volume = volume if known is None else np.where(known, volume, volume.dtype.type(0))
        return volume


class Recording:
    """An image or sequence within a mask. Only its first frame with an echo stays in memory."""

    def __init__(
        self, image: Image, mask: np.ndarray | None, threshold: float | None, subsample: int, paper: bool
    ) -> None:
        self.image, self._mask, self._threshold, self._subsample = image, mask, threshold, subsample
        self._tallies: dict[tuple[Scale, int], tuple[Samples, np.ndarray]] = {}
        for index in self._spread:
            self._start, self.first = index, EchoFrame(image.frame(index), mask)
            if paper or self.first.has_echo:
                return
        raise self._nothing_to_fit()

    def frame(self, index: int) -> EchoFrame:
        return (
            self.first if index == self._start else EchoFrame(self.image.frame(index), self._mask, self.first)
        )

    @cached_property
    def plain_samples(self) -> Samples:
        """The paper's rule: every k-th voxel in raster order, then those at or above the threshold."""
        parts = [frame.voxels.ravel()[:: self._subsample] for frame in map(self.frame, self._spread)]
        values = np.concatenate([part[(part > 0) & (part >= (self._threshold or 0))] for part in parts])
        if not len(values) or values.min() == values.max():
            raise self._nothing_to_fit()
        return Samples.from_values(values)

    def samples_in_context(self, classes: int, scale: Scale) -> tuple[Samples, np.ndarray]:
        """Amplitudes after gain by their surroundings, and the priors that those give."""
        if (scale, classes) not in self._tallies:
            frames = (frame for frame in map(self.frame, self._spread) if frame.has_echo)
            parts = [self._sample(frame, classes, scale) for frame in frames]
            amplitudes, gains, priors = map(np.concatenate, zip(*parts, strict=True))
            if not len(amplitudes) or amplitudes.min() == amplitudes.max():
                raise self._nothing_to_fit()
            self._tallies[scale, classes] = Samples.from_context(amplitudes, gains, priors)
        return self._tallies[scale, classes]

    def _sample(self, frame: EchoFrame, classes: int, scale: Scale) -> tuple[np.ndarray, ...]:
        # Every frame is divided by the first one's levels, so that a frame without blood invents none.
        means = self.first.surroundings.class_means(scale, classes)
        most = _FITTED_VOXELS // len(self._spread)
        voxels, gains, priors = frame.surroundings.sample(scale, means, most, self._subsample)
        values, usable = frame.image.volume[voxels], frame.measured[voxels]
        usable &= self._threshold is None or values >= self._threshold
        return scale.amplitude(values[usable]), gains[usable], priors[usable]

    @property
    def _spread(self) -> list[int]:
        count = min(self.image.frames, _FITTED_FRAMES)
        return [i * self.image.frames // count for i in range(count)]

    def _nothing_to_fit(self) -> InputError:
        limits = {
            "widen the mask": self._mask is not None,
            f"lower the threshold from {self._threshold or 0:g}": self._threshold is not None,
            f"lower subsample from {self._subsample:d}": self._subsample > 1,
        }
        remedy = ", or ".join(["Check the image", *(text for text, used in limits.items() if used)]) + "."
        return InputError(self.image.name, "leaves too few distinct positive values to fit", remedy)
