from pathlib import Path

import sonofuse as sf
from sonofuse.cli.options import Phase, Series, Spacing
from sonofuse.cli.terminal import show_notes


def convert(
    image: Path, out: Path, /, *, series: Series = None, phase: Phase = None, spacing: Spacing = None
) -> None:
    """Write an image in another format, with its geometry and all its frames.

    Parameters
    ----------
    image
        An image file or a folder of DICOM files. Points and meshes convert too.
    out
        The file to write, such as echo.nii.gz or echo.seq.nrrd.
    """
    converted = sf.convert(image, out, series=series, phase=phase, spacing=spacing)
    show_notes(getattr(converted, "notes", ()))
