"""Every method, by the name that users give it."""

from sonofuse.core.errors import InputError
from sonofuse.registration.methods.anatomical.method import AnatomicalMethod
from sonofuse.registration.methods.automatic import AutomaticMethod
from sonofuse.registration.methods.intensity.method import INTENSITY_METHODS
from sonofuse.registration.methods.method import Method
from sonofuse.registration.methods.pem import EdgeMapMethod
from sonofuse.registration.methods.points import PointsMethod

_METHODS: tuple[Method, ...] = (
    AutomaticMethod(),
    AnatomicalMethod(),
    EdgeMapMethod(),
    PointsMethod(),
    *INTENSITY_METHODS,
)
METHODS = {method.name: method for method in _METHODS}


def method_named(method: str | Method) -> Method:
    if hasattr(method, "align"):
        return method  # type: ignore[return-value]
    if (found := METHODS.get(str(method).strip().lower())) is None:
        raise InputError(None, "The method {} is unknown", f"Choose from {', '.join(METHODS)}.", repr(method))
    return found
