"""Simulated, labelled images to train on."""

from pathlib import Path

import numpy as np

from sonofuse.core.errors import InputError
from sonofuse.core.modality import modality_named
from sonofuse.core.parallel import own_threads, thread_map
from sonofuse.core.progress import Progress, silent
from sonofuse.io.images import ImageSource, Spacing, read_image, read_labels, write_image
from sonofuse.io.outputs import Layout, staged_folder
from sonofuse.io.reading import FilePath
from sonofuse.io.tables import write_table
from sonofuse.simulation.body import Body
from sonofuse.simulation.pairs import SCANNERS
from sonofuse.simulation.probe import VIEWS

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
    """Simulate labelled images of hearts, with a manifest that `sonofuse train` takes.

    The labels are 1 rv, 2 myocardium, 3 lv, 4 la, 5 ra, 6 aorta and 7 pulmonary.

    Parameters
    ----------
    modality : {"us", "ct", "mr"}
        us, ct or mr.
    out : path
        The folder to write.
    labels : path, or any image that `read` takes, optional
        A 3D label map to image, in place of random hearts.

        Labels that are numbered as above keep their meaning. Otherwise the enclosed label becomes the left
        ventricle, the label around that the myocardium, and any other the right ventricle.
    count : int, optional
        How many images.
    seed : int, optional
        The same seed gives the same subjects, in every modality.
    view : str, optional
        For an echo: apical, parasternal, transoesophageal, or zoomed on a valve: aortic or mitral.
        By default, a mixture.
    spacing : float or sequence of float, optional
        Of the label map, in mm, in place of its file's.
    progress : callable, optional
        Called with the name of each step and the share of the work that is done.

    Returns
    -------
    pathlib.Path
        The manifest.

    Raises
    ------
    InputError
        If an option is unknown or out of range, or the folder holds what must not be replaced.

    Examples
    --------
    >>> sf.simulate("us", "echoes", view="apical").name
    'manifest.csv'
    """
    scanner = SCANNERS[modality_named(modality)]
    if view is not None and (view not in VIEWS or scanner is not SCANNERS["us"]):
        raise InputError(
            None, "The view {} does not apply", f"For an echo, choose from {', '.join(VIEWS)}.", repr(view)
        )
    if not 1 <= count <= _MOST or seed < 0:
        raise InputError(
            None, "An option is out of range", f"count must be from 1 to {_MOST:,}, and seed 0 or more."
        )
    anatomy = None if labels is None else read_image(read_labels(labels), spacing=spacing)

    stems = [f"{modality}_{index:04d}" for index in range(count)]
    rows = [{"image": f"{stem}.nii.gz", "labels": f"{stem}_labels.nii.gz"} for stem in stems]
    layout = Layout("simulation", (MANIFEST, *(name for row in rows for name in row.values())))
    with staged_folder(out, layout, labels) as folder:

        def write(index: int) -> None:
            progress("Simulating", index / count)
            rng = np.random.default_rng([seed, index])
            body = Body.draw(rng) if anatomy is None else Body.around(anatomy, rng)
            seen = scanner(body, rng, **({"view": view} if view else {}))
            write_image(seen.image, folder / rows[index]["image"])
            write_image(seen.labels, folder / rows[index]["labels"])

        thread_map(write, range(count))
        write_table(folder / MANIFEST, rows)
    return Path(out).expanduser() / MANIFEST
