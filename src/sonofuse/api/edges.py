"""Edge maps and landmarks, and the models that make them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.parallel import own_threads
from sonofuse.core.points import PointSet
from sonofuse.edges.model import Model, Prediction
from sonofuse.edges.model_file import BUNDLED, bundled_model, read_model
from sonofuse.edges.sighting import RECOGNISED, SURE, Sighting
from sonofuse.filters.resample import resample
from sonofuse.io.images import Choice, ImageSource, Spacing, map_frames, read_image, require_contrast
from sonofuse.io.reading import FilePath

ModelSource = Model | FilePath

_UNSURE = "The model is not sure that it found its organ. Check that it is the right model for this image."
_NOT_FOUND = "The model did not recognise its organ in this image, so the map has been faded out."


def load_model(model: ModelSource) -> Model:
    """A bundled model, `us`, `ct` or `mr`, or the one in a file that `train` wrote."""
    if isinstance(model, Model):
        return model
    if str(model).lower() in BUNDLED:
        return bundled_model(str(model).lower())
    if not Path(model).expanduser().exists():
        raise InputError(
            f"The model {model} does not exist. Choose us, ct or mr, or name a file that train wrote."
        )
    return read_model(model)


def edge_map(
    image: ImageSource,
    model: ModelSource,
    *,
    region: int | None = None,
    working_grid: bool = False,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
) -> Image:
    """The probability, from 0 to 1, that each voxel lies on a boundary of the organ (Oktay et al. 2015).

    Parameters
    ----------
    model
        `us`, `ct`, `mr`, a model file, or what `train` returned.
    region
        A training label, to map its probability in place of the edges. In the bundled models 1 is the right
        ventricle, 2 the myocardium, 3 the left ventricle, and 4 the atria and great vessels.
    working_grid
        Give the model's own box around the organ, not the image's grid.
    """
    loaded, source = load_model(model), read_image(image, series=series, phase=phase, spacing=spacing)
    if region is not None and region not in loaded.labels:
        raise InputError(
            f"The model has no label {region}. Choose from {', '.join(map(str, loaded.labels))}."
        )
    if working_grid and source.frames > 1:
        raise InputError(
            f"{source.name} is a sequence, whose frames have working grids of their own. Give --phase."
        )

    @own_threads
    def mapped(frame: Image) -> Image:
        seen = _sight(frame, loaded)
        prediction: Prediction = seen.prediction
        values = prediction.edges if region is None else prediction.regions[loaded.labels.index(region)]
        # The forests draw an organ wherever they are put, so their map is only as likely as the pose.
        values = values * np.float32(np.clip(1 + (seen.confidence - RECOGNISED) / 2, 0, 1))
        notes = frame.notes
        if seen.confidence < SURE:
            notes += (_NOT_FOUND if seen.confidence < RECOGNISED else _UNSURE,)
        if working_grid:
            return Image(values, prediction.grid, notes=notes)
        grid = replace(frame.grid, spacing=None) if loaded.in_pixels else frame.grid
        return Image(resample(values, prediction.grid, grid), frame.grid, notes=notes)

    return map_frames(source, mapped)


@own_threads
def find_landmarks(
    image: ImageSource,
    model: ModelSource,
    *,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
) -> PointSet:
    """The landmarks that the model votes for: those it was trained with, or apex, base, septal and lateral."""
    loaded, source = load_model(model), read_image(image, series=series, phase=phase, spacing=spacing)
    seen = _sight(source, loaded)
    if seen.confidence < RECOGNISED - 2 or not np.isfinite(seen.prediction.landmarks.positions).all():
        raise InputError(
            f"The model does not recognise its organ in {source.name}. Check the image and the model."
        )
    found = seen.prediction.landmarks
    if loaded.in_pixels:
        return replace(
            found, positions=source.grid.to_points(replace(source.grid, spacing=None).to_indices(found))
        )
    return found


def _sight(image: Image, model: Model) -> Sighting:
    require_contrast(image)
    return Sighting.of(image, model)
