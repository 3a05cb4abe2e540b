from pathlib import Path

import sonofuse as sf
from sonofuse.cli.options import Spacing
from sonofuse.cli.terminal import progress_bar


def simulate(
    *,
    modality: str,
    out: Path,
    labels: Path | None = None,
    count: int = 1,
    seed: int = 0,
    view: str | None = None,
    spacing: Spacing = None,
) -> None:
    """Simulate labelled images of hearts, with a manifest that `sonofuse train` takes.

    Parameters
    ----------
    modality
        us, ct or mr.
    out
        The folder to write.
    labels
        A 3D label map to image, in place of random hearts.
    count
        How many images.
    seed
        The same seed gives the same subjects, in every modality.
    view
        For an echo: apical, parasternal or transoesophageal. By default, a mixture.
    """
    with progress_bar() as progress:
        manifest = sf.simulate(
            modality,
            out,
            labels=labels,
            count=count,
            seed=seed,
            view=view,
            spacing=spacing,
            progress=progress,
        )
    print(f"Wrote {count} simulated {'image' if count == 1 else 'images'} with labels, listed in {manifest}")
