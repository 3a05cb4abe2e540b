"""Live frames against a scan that is kept ready."""

from dataclasses import dataclass

from sonofuse.core.errors import InputError
from sonofuse.core.parallel import own_threads
from sonofuse.io.axes import ThirdAxis
from sonofuse.io.images import Choice, ImageSource, Spacing, read_image
from sonofuse.models.catalogue import ModelSource
from sonofuse.registration.assemble import assemble_fusion
from sonofuse.registration.inputs import Start, make_plan, require_volume
from sonofuse.registration.methods.method import Method
from sonofuse.registration.plan import timed
from sonofuse.registration.result import Fusion
from sonofuse.registration.tracking.follower import Follower


@dataclass(eq=False, repr=False)
class PreparedScan:
    """A scan that is kept ready for live frames, from `prepare`.

    It remembers the last frame, so give each stream its own.

    Examples
    --------
    >>> scan = sf.prepare("demo/mr.nii.gz", rigid=True)
    >>> scan.follow("demo/echo.nii.gz").method
    'regions'
    >>> scan.reset()
    """

    _follower: Follower

    @own_threads
    def follow(self, frame: ImageSource, *, spacing: Spacing = None) -> Fusion:
        """Register the next frame, starting from the last. The first, and any after a loss, is searched for.

        Parameters
        ----------
        frame : path, or any image that `read` takes
            One 3D frame of the echo.
        spacing : float or sequence of float, optional
            Its spacing in mm, x first, such as a bare array needs.

        Returns
        -------
        Fusion
            With the verdict `failed` for a blank frame.
        """
        timings: dict[str, float] = {}
        with timed(timings, "registering"):
            echo = read_image(frame, spacing=spacing)
            require_volume(echo)
            if echo.frames > 1:
                raise InputError(echo.name, f"has {echo.frames:d} frames", "Give one at a time: .frame(i).")
            alignment = self._follower.step(echo)
        return assemble_fusion(alignment, echo, self._follower.plan, timings)

    def reset(self) -> None:
        """Forget the last frame, as when the probe moves to another window."""
        self._follower.last = None

    def __repr__(self) -> str:
        plan = self._follower.plan
        return f"PreparedScan({plan.scan.modality}, {plan.scan.image.grid}, method {plan.method.name})"


@own_threads
def prepare(
    scan: ImageSource,
    *,
    modality: str | None = None,
    method: str | Method = "auto",
    rigid: bool = False,
    echo_model: ModelSource | None = None,
    scan_model: ModelSource | None = None,
    start: Start = "auto",
    series: Choice = None,
    phase: Choice = None,
    spacing: Spacing = None,
    third_axis: ThirdAxis = None,
) -> PreparedScan:
    """Read a scan once, for any number of echo frames.

    Parameters
    ----------
    scan : path, or any image that `read` takes
        A CT, an MR or another echo.
    modality, method, rigid, echo_model, scan_model, start : optional
        As for `register`.
    series, phase, spacing, third_axis : optional
        As for `read`, for the scan.

    Returns
    -------
    PreparedScan

    Raises
    ------
    InputError
        If the scan is no volume with a spacing, or an option is unknown.

    Examples
    --------
    >>> scan = sf.prepare("demo/mr.nii.gz")
    >>> [scan.follow(frame).verdict for frame in ["demo/echo.nii.gz"] * 2]
    ['good', 'good']
    """
    image = read_image(scan, series=series, phase=phase, spacing=spacing, third_axis=third_axis)
    return PreparedScan(
        Follower(make_plan(image, image.grid, modality, method, rigid, echo_model, scan_model, start))
    )
