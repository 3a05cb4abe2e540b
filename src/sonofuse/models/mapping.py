"""A model's edge map and landmarks for an image."""

from dataclasses import replace

import numpy as np

from sonofuse.anatomy.structures import label_numbers
from sonofuse.core.errors import InputError, numerals
from sonofuse.core.image import Image
from sonofuse.core.parallel import own_threads
from sonofuse.core.points import PointSet
from sonofuse.core.provenance import provenance_of
from sonofuse.filters.morphology import dilate
from sonofuse.filters.resample import resample
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.images import Choice, ImageSource, Spacing, map_frames, read_image, require_contrast
from sonofuse.models.catalogue import ModelSource, load_model, model_for
from sonofuse.models.detection import ABSENT, RECOGNISED, SURE, Detection
from sonofuse.models.model import Model
from sonofuse.models.segmentation.outlines import Outlines

_UNSURE = "The model is not sure that it found its organ. Check that it is the right model for this image."
_NOT_FOUND = "The model did not recognise its organ in this image, so the map has been faded out."
_GUESSED = "Too little of this structure is seen to measure it from the map."


def edge_map(
    image: ImageSource,
    model: ModelSource,
    *,
    region: int | str | None = None,
    working_grid: bool = False,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
) -> Image:
    """Map the probability, from 0 to 1, that each voxel lies on a boundary of the organ.

    Parameters
    ----------
    image : path, or any image that `read` takes
        An image file, or a folder of DICOM files.
    model : {"us", "ct", "mr"}, path or Model
        us, ct, mr, or a file that `sonofuse train` wrote. us also takes 2D apical views, at any scale.
    region : int or str, optional
        Map this label in place of the edges. The bundled models have 1 rv, 2 myocardium, 3 lv, 4 la, 5 ra, 6 aorta
        and 7 pulmonary, by number or by name.
    working_grid : bool, optional
        Give the model's own box around the organ, not the image's grid.
    series, phase, spacing, third_axis : optional
        As for `read`.

    Returns
    -------
    Image
        Of float32. Where the model does not recognise its organ, the map fades to 0 and a note says so.

    Raises
    ------
    InputError
        If the image has no spacing that the model needs, or is 2D for a 3D model.

    References
    ----------
    Oktay et al. Structured Decision Forests for Multi-modal Ultrasound Image Registration. MICCAI 2015.

    Examples
    --------
    >>> cavity = sf.edge_map("demo/mr.nii.gz", "mr", region="lv")
    >>> bool(cavity.array.max() > 0.9)
    True
    """
    loaded, source = (
        load_model(model),
        read_image(image, series=series, phase=phase, spacing=spacing, third_axis=third_axis),
    )
    loaded = model_for(source, loaded)
    label = None if region is None else label_numbers([region])[0]
    if label is not None and label not in loaded.labels:
        raise InputError(None, "The model has no label {}", f"Choose from {numerals(loaded.labels)}.", region)
    if working_grid and source.frames > 1:
        raise InputError(
            source.name, "is a sequence, whose frames have working grids of their own", "Give --phase."
        )

    @own_threads
    def mapped(frame: Image) -> Image:
        seen = _detect(frame, loaded)
        if label is None:
            values, box = seen.prediction.edges, seen.prediction.grid
        elif working_grid:
            values, box = seen.prediction.probabilities[loaded.labels.index(label)], seen.prediction.grid
        else:
            box, known, probabilities, _ = seen.structures
            values = probabilities[loaded.labels.index(label)] * dilate(known)
        # A model draws an organ wherever it is put, so its map is only as likely as the pose.
        values = values * np.float32(np.clip(1 + (seen.confidence - RECOGNISED) / 2, 0, 1))
        notes = frame.notes + seen.notes
        if seen.confidence < SURE:
            notes += (_NOT_FOUND if seen.confidence < RECOGNISED else _UNSURE,)
        elif label is not None and seen.prediction.is_heart:
            outline = Outlines.from_detection(seen, frame).by_label.get(label)
            notes += (_GUESSED,) * (outline is None or not outline.is_measured)
        if working_grid:
            return Image(values, box, notes=notes)
        grid = replace(frame.grid, spacing=None) if loaded.in_pixels else frame.grid
        return Image(resample(values, box, grid, seen.in_line), frame.grid, notes=notes)

    return map_frames(source, mapped).made_from(loaded)


@own_threads
def find_landmarks(
    image: ImageSource,
    model: ModelSource,
    *,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
) -> PointSet:
    """Find the organ's landmarks: those that the model was trained with.

    The bundled models find the LV's apex, base, septal and lateral walls and, in 3D, the centres of the mitral and
    aortic valves.

    Parameters
    ----------
    image : path, or any image that `read` takes
        Of a sequence, the first frame is used.
    model : {"us", "ct", "mr"}, path or Model
        As for `edge_map`.
    series, phase, spacing, third_axis : optional
        As for `read`.

    Returns
    -------
    PointSet
        Named points in LPS mm.

    Raises
    ------
    InputError
        If the model does not recognise its organ.

    Examples
    --------
    >>> sf.find_landmarks("demo/mr.nii.gz", "mr").names
    ('apex', 'base', 'septal', 'lateral', 'mitral', 'aortic')
    """
    loaded, source = (
        load_model(model),
        read_image(image, series=series, phase=phase, spacing=spacing, third_axis=third_axis),
    )
    loaded = model_for(source, loaded)
    seen = _detect(source, loaded)
    if seen.confidence < ABSENT or not np.isfinite(seen.prediction.landmarks.positions).all():
        raise InputError(
            None,
            "The model does not recognise its organ in {}",
            "Check the image and the model.",
            source.name,
        )
    found = replace(seen.prediction.landmarks, provenance=provenance_of(source, loaded))
    if loaded.in_pixels:
        return replace(
            found, positions=source.grid.to_points(replace(source.grid, spacing=None).to_indices(found))
        )
    return found


def _detect(image: Image, model: Model) -> Detection:
    require_contrast(image)
    return model.detect(image)
