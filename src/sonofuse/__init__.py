"""Tissue characterization of 3D ultrasound, and its fusion with CT and MR."""

from importlib import import_module
from typing import Any

from sonofuse.core.version import __version__

# Names load on first use, so that `sonofuse --help` does not pay for NumPy, Numba and ITK.
_HOMES = {
    "Evaluation": "api.evaluation_results",
    "Cohort": "cohort.batch",
    "Fusion": "api.fusion_results",
    "Grid": "core.grid",
    "Image": "core.image",
    "InputError": "core.errors",
    "Mixture": "tissue.mixture",
    "Model": "edges.model",
    "PointSet": "core.points",
    "PreparedScan": "api.fusion",
    "Speckle": "api.speckle",
    "Tissue": "api.tissue_results",
    "TissueComparison": "api.tissue_results",
    "apply": "api.apply",
    "batch": "cohort.batch",
    "characterize": "api.tissue",
    "convert": "api.files",
    "demo": "api.demo",
    "edge_map": "api.edges",
    "evaluate": "api.evaluate",
    "find_landmarks": "api.edges",
    "info": "api.files",
    "load_model": "api.edges",
    "read": "api.files",
    "prepare": "api.fusion",
    "region_statistics": "api.speckle",
    "speckle": "api.speckle",
    "register": "api.fusion",
    "simulate": "api.simulate",
    "train": "api.train",
    "write": "api.files",
}
__all__ = ["__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sonofuse' has no attribute {name!r}")
    return getattr(import_module(f"sonofuse.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
