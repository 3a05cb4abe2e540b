"""Simulated, labelled images to train on."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.parallel import own_threads, thread_map
from sonofuse.core.progress import Progress, silent
from sonofuse.io.images import ImageSource, Spacing, read_image, read_labels, write_image
from sonofuse.io.outputs import staged_folder
from sonofuse.io.reading import FilePath
from sonofuse.io.tables import write_table
from sonofuse.simulation.body import Body
from sonofuse.simulation.echo import VIEWS
from sonofuse.simulation.pairs import SCANNERS

MANIFEST = "manifest.csv"
_MOST = 10_000


@own_threads
def simulate(
    modality: str,
    out: FilePath,
    *,
    labels: ImageSource | None = None,
    count: int = 1,
    seed: int = 0,
    view: str | None = None,
    spacing: Spacing = None,
    progress: Progress = silent,
) -> Path:
    """Write simulated images of hearts with their labels, and return the manifest that `train` takes.

    The labels are 1 for the right ventricle, 2 the myocardium, 3 the left ventricle, and 4 the atria and
    great vessels.

    Parameters
    ----------
    modality
        us, ct or mr. The same seed gives the same subjects in each.
    labels
        A 3D label map to image, in place of random hearts. Its enclosed label becomes the left ventricle,
        the label around that the myocardium, and any other the right ventricle.
    view
        For an echo: apical, parasternal or transoesophageal. By default, a mixture.
    spacing
        Of `labels`, in place of the file's.
    """
    scanner = SCANNERS.get(str(modality).lower())
    if scanner is None:
        raise InputError(f"The modality {modality!r} is unknown. Choose us, ct or mr.")
    if view is not None and (view not in VIEWS or scanner is not SCANNERS["us"]):
        raise InputError(f"The view {view!r} does not apply. For an echo, choose from {', '.join(VIEWS)}.")
    if not 1 <= count <= _MOST or seed < 0:
        raise InputError(f"count must be from 1 to {_MOST:,}, and seed 0 or more.")
    anatomy = None if labels is None else read_image(read_labels(labels), spacing=spacing)

    with staged_folder(out, [labels]) as folder:

        def write(index: int) -> dict[str, str]:
            progress("Simulating", index / count)
            rng = np.random.default_rng([seed, index])
            body = Body.draw(rng) if anatomy is None else Body.around(anatomy, rng)
            seen = scanner(body, rng, **({"view": view} if view else {}))
            row = {
                "image": f"{modality}_{index:04d}.nii.gz",
                "labels": f"{modality}_{index:04d}_labels.nii.gz",
            }
            write_image(seen.image, folder / row["image"])
            write_image(seen.labels, folder / row["labels"])
            return row

        write_table(folder / MANIFEST, thread_map(write, range(count)))
    return Path(out).expanduser() / MANIFEST
