"""Labelling and measuring the heart in an echo, CT or MR."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from sonofuse.anatomy.structures import STRUCTURES
from sonofuse.core.errors import InputError
from sonofuse.core.image import Image, sequence
from sonofuse.core.labels import Segment
from sonofuse.core.lazy import Lazy
from sonofuse.core.modality import modality_named
from sonofuse.core.options import without_names
from sonofuse.core.parallel import own_threads
from sonofuse.core.progress import Progress, silent
from sonofuse.core.provenance import provenance_of
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.images import Choice, ImageSource, Spacing, read_image, require_contrast
from sonofuse.models.catalogue import load_model, model_for
from sonofuse.models.detection import RECOGNISED, SURE, Detection
from sonofuse.models.model import Model
from sonofuse.models.recognition import recognise_modality
from sonofuse.models.segmentation.measures import chamber_size, ejection_fraction, table_rows
from sonofuse.models.segmentation.outlines import Outlines
from sonofuse.models.segmentation.result import Segmentation
from sonofuse.report.pictures import STRUCTURE_COLOURS
from sonofuse.report.segmentation import segmentation_scene

_SEGMENTS = {label: Segment(name, STRUCTURE_COLOURS[label - 1]) for name, label in STRUCTURES.items()}


@own_threads
def segment(
    image: ImageSource,
    *,
    modality: str | None = None,
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
    progress: Progress = silent,
) -> Segmentation:
    """Label the heart's chambers and great arteries, and measure those that are in view.

    Parameters
    ----------
    image : path, or any image that `read` takes
        An echo, 2D or 3D, a CT or an MR; or a sequence of them.
    modality : {"us", "ct", "mr"}, optional
        us, ct or mr. By default it is read from the file or its values.
    series, phase, spacing, third_axis : optional
        As for `read`.
    progress : callable, optional
        Called with the name of each step and the share of the work that is done.

    Returns
    -------
    Segmentation

    Raises
    ------
    InputError
        If the image cannot be read, is a volume with no spacing, or shows no heart that the model recognises.

    Examples
    --------
    >>> heart = sf.segment("demo/mr.nii.gz")
    >>> 50 < heart.volumes["lv"] < 400, heart.volumes["la"]
    (True, None)
    """
    source = read_image(image, series=series, phase=phase, spacing=spacing, third_axis=third_axis)
    require_contrast(source)

    @cache
    def first(model: Model) -> Detection:
        return model.detect(source.frame(0))

    modality = modality_named(modality) if modality else source.modality or recognise_modality(source, first)
    model = model_for(source, load_model(modality))
    frames = [Outlines.from_detection(first(model), source)]
    for index in range(1, source.frames):
        progress("Segmenting", index / source.frames)
        surest, frame = max(frames, key=lambda outlines: outlines.confidence), source.frame(index)
        frames.append(
            Outlines.from_detection(
                model.detect(frame, surest.pose if surest.confidence > SURE else None), frame
            )
        )
    # A scan's heart stays where one sure phase shows it. A probe can slip off it.
    stays = modality != "us" and any(frame.confidence > SURE for frame in frames)
    frames = [
        frame if stays or frame.confidence > RECOGNISED else replace(frame, by_label={}) for frame in frames
    ]
    if not any(frame.by_label for frame in frames):
        raise InputError(
            source.name, "shows no heart that the model recognises", "Check --modality and --spacing."
        )

    fullest = max(
        range(len(frames)), key=lambda i: (np.nan_to_num(chamber_size(frames[i])), bool(frames[i].by_label))
    )
    shown, provenance = frames[fullest], provenance_of(source, model)

    def labels(index: int) -> Image:
        return Image(
            frames[index].labels_on(source.grid), source.grid, provenance=provenance, segments=_SEGMENTS
        )

    return Segmentation(
        modality=modality,
        rows=table_rows(frames, source.grid),
        ejection_fraction=ejection_fraction(frames),
        end_diastole=fullest,
        notes=(*source.notes, *first(model).notes, *_doubts(frames, shown)),
        _labels=Lazy(partial(sequence, labels, source.frames, source.times)),
        _meshes=Lazy(
            lambda: {
                name: shown.by_label[label].mesh()
                for name, label in STRUCTURES.items()
                if label in shown.by_label and source.grid.ndim == 3
            }
        ),
        options={"modality": modality}
        | without_names(series=series, phase=phase, spacing=spacing, third_axis=third_axis),
        _pictures=Lazy(
            lambda: segmentation_scene(source, fullest, lambda i: frames[i].contours(source.grid), modality)
        ),
        provenance=provenance,
    )


def _doubts(frames: list[Outlines], shown: Outlines) -> list[str]:
    notes = []
    if lost := sum(not frame.by_label for frame in frames):
        notes.append(f"In {lost} of {len(frames)} frames the model did not recognise a heart.")
    if shown.confidence < SURE:
        notes.append(
            "The model is not sure that it found the heart. Check the overlay, the modality and the spacing."
        )
    guessed = [
        name
        for name, label in STRUCTURES.items()
        if label in shown.by_label and not shown.by_label[label].is_measured
    ]
    if guessed:
        notes.append(f"Too little was seen to measure: {', '.join(guessed)}.")
    return notes
