"""The kinds of model that files can hold, and the models that ship with the package."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal

from sonofuse.core.errors import InputError
from sonofuse.core.image import Image
from sonofuse.core.modality import MODALITIES
from sonofuse.core.provenance import Provenance, provenance_of
from sonofuse.io.reading import FilePath, existing_file, parsing
from sonofuse.models.forest.model import ForestModel
from sonofuse.models.model import Model
from sonofuse.models.network.model import NetworkModel
from sonofuse.models.serialization import MAX_MODEL_BYTES, Contents, read_contents

type ModelSource = Model | Literal["us", "ct", "mr"] | FilePath

WEIGHTS = Path(__file__).with_name("weights")
READERS: dict[int, Callable[[Contents, Provenance], Model]] = {
    1: ForestModel.from_contents,
    2: NetworkModel.from_contents,
}
"""By format version."""


def load_model(name_or_path: ModelSource) -> Model:
    """Load a bundled model, or your own.

    Parameters
    ----------
    name_or_path : {"us", "ct", "mr"}, path or Model
        A bundled model, or a file that `train` wrote. A `Model` is returned as it is.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the file is missing, damaged, or from a newer sonofuse.

    Examples
    --------
    >>> sf.load_model("ct").save("copy.safetensors")
    >>> sf.load_model("copy.safetensors").fingerprint == sf.load_model("ct").fingerprint
    True
    """
    if not isinstance(name_or_path, str | os.PathLike):
        return name_or_path
    if (name := str(name_or_path).lower()) in MODALITIES:
        return _bundled(name)
    if not Path(name_or_path).expanduser().exists():
        remedy = "Choose us, ct or mr, or name a file that train wrote."
        raise InputError(None, "The model {} does not exist", remedy, name_or_path)
    return _read(name_or_path)


def model_for(image: Image, model: Model) -> Model:
    """The bundled `us` takes 2D echo too, by a model of its own."""
    return _bundled("us2d") if image.grid.ndim == 2 and model is _bundled("us") else model


@cache
def _bundled(modality: str) -> Model:
    return _read(WEIGHTS / f"{modality}.safetensors")


def _read(source: FilePath) -> Model:
    path = existing_file(source, MAX_MODEL_BYTES)
    with parsing(path, "a sonofuse model"):
        contents, checksum = read_contents(path)
        if contents.format_version not in READERS:
            cause = f"has model format {{}}, but this sonofuse reads up to format {max(READERS):d}"
            raise InputError(
                path, cause, "Upgrade sonofuse, or train the model again.", contents.format_version
            )
        if checksum != contents.digest():
            raise ValueError("its checksum is wrong")
        return READERS[contents.format_version](contents, provenance_of(path))
