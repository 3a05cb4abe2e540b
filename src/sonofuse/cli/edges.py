from pathlib import Path

import sonofuse as sf
from sonofuse.cli.options import Phase, Series, Spacing
from sonofuse.cli.terminal import show_notes
from sonofuse.io.outputs import check_output, staged_file


def edges(
    image: Path,
    *,
    model: str,
    out: Path,
    region: int | None = None,
    working_grid: bool = False,
    series: Series = None,
    phase: Phase = None,
    spacing: Spacing = None,
) -> None:
    """Map the probability, from 0 to 1, that each voxel lies on a boundary of the organ.

    Parameters
    ----------
    image
        An image file, or a folder of DICOM files.
    model
        us, ct, mr, or a file that `sonofuse train` wrote.
    out
        The image file to write.
    region
        Map this training label in place of the edges. Bundled: 1 RV, 2 myocardium, 3 LV, 4 atria and vessels.
    working_grid
        Write the model's own box around the organ, not the image's grid.
    """
    check_output(out, [image, model], folder=False)
    found = sf.edge_map(
        image, model, region=region, working_grid=working_grid, series=series, phase=phase, spacing=spacing
    )
    with staged_file(out, [image, model]) as staged:
        sf.write(found, staged)
    show_notes(found.notes)
