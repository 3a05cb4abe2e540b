from pathlib import Path

import sonofuse as sf
from sonofuse.cli.options import Phase, Series, Spacing
from sonofuse.cli.terminal import progress_bar


def train(
    manifest: Path,
    *,
    out: Path,
    labels: str | None = None,
    dilate: float = 0.0,
    resolution: float | None = None,
    effort: float = 1.0,
    seed: int = 0,
    scheduler: str | None = None,
    series: Series = None,
    phase: Phase = None,
    spacing: Spacing = None,
) -> None:
    """Train an edge model on labelled images of one organ, 2D or 3D.

    Parameters
    ----------
    manifest
        A CSV with the columns image, labels and, optionally, landmarks: paths relative to it.
    out
        The model file to write.
    labels
        The labels whose boundaries are edges, such as 1,2,3. By default, all.
    dilate
        Grow the innermost label by this many mm first. Cavities drawn on echo are smaller than on CT or MR.
    resolution
        The working resolution in mm. By default it follows the size of the organ.
    effort
        Scales the length of the training.
    seed
        The same seed gives the same model.
    scheduler
        The address of a Dask scheduler, or its scheduler file. Its workers grow the trees.
    """
    with progress_bar() as progress:
        model = sf.train(
            manifest,
            out=out,
            labels=labels,
            dilate=dilate,
            resolution=resolution,
            effort=effort,
            seed=seed,
            scheduler=scheduler,
            series=series,
            phase=phase,
            spacing=spacing,
            progress=progress,
        )
    print(model)
