"""What the rest of sonofuse asks of a model. A new kind follows this, and is listed in `catalogue.py`."""

from collections.abc import Hashable
from typing import Protocol, runtime_checkable

from sonofuse.anatomy.pose import Pose
from sonofuse.core.image import Image
from sonofuse.io.reading import FilePath
from sonofuse.models.detection import Detection


@runtime_checkable
class Model(Hashable, Protocol):
    """A trained model of one organ in one kind of image. Get one from `load_model` or `train`.

    Attributes
    ----------
    labels : tuple of int
        The training labels that it gives probabilities for.
    landmark_names : tuple of str
        The points that it finds.
    in_pixels : bool
        Whether it was trained on images without a spacing, and so ignores theirs.
    fingerprint : str
        A SHA-256 of its contents.

    Examples
    --------
    >>> model = sf.load_model("mr")
    >>> model.labels, model.landmark_names
    ((1, 2, 3, 4, 5, 6, 7), ('apex', 'base', 'septal', 'lateral', 'mitral', 'aortic'))
    """

    @property
    def labels(self) -> tuple[int, ...]: ...

    @property
    def landmark_names(self) -> tuple[str, ...]: ...

    @property
    def in_pixels(self) -> bool: ...

    @property
    def fingerprint(self) -> str: ...

    def detect(self, image: Image, near: Pose | None = None) -> Detection:
        """Find the organ.

        Parameters
        ----------
        image : Image
            One frame.
        near : Pose, optional
            Look only around this pose, in place of a search.

        Returns
        -------
        Detection
        """

    def save(self, path: FilePath) -> None:
        """Write the model as one safetensors file.

        Parameters
        ----------
        path : path
            A file of that name is replaced, unless the model was read or trained from it.
        """
