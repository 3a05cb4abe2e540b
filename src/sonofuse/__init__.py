"""Tissue characterization of 3D ultrasound, and its fusion with CT and MR."""

# Each name loads on first use, so that `sonofuse --help` does not pay for NumPy, Numba and ITK.
lazy from sonofuse.cohort.batch import Cohort, batch
lazy from sonofuse.cohort.info import info
lazy from sonofuse.core.errors import InputError
lazy from sonofuse.core.grid import Grid
lazy from sonofuse.core.image import Image
lazy from sonofuse.core.points import PointSet
lazy from sonofuse.core.version import __version__
lazy from sonofuse.demonstration import demo
lazy from sonofuse.evaluation.evaluate import evaluate
lazy from sonofuse.evaluation.result import Evaluation
lazy from sonofuse.io.files import convert, read, write
lazy from sonofuse.models.catalogue import load_model
lazy from sonofuse.models.mapping import edge_map, find_landmarks
lazy from sonofuse.models.model import Model
lazy from sonofuse.models.segmentation.result import Segmentation
lazy from sonofuse.models.segmentation.segment import segment
lazy from sonofuse.models.train import train
lazy from sonofuse.registration.apply import apply
lazy from sonofuse.registration.export import export
lazy from sonofuse.registration.mosaic.mosaic import mosaic
lazy from sonofuse.registration.mosaic.result import Mosaic
lazy from sonofuse.registration.register import register
lazy from sonofuse.registration.result import Fusion
lazy from sonofuse.registration.tracking.live import PreparedScan, prepare
lazy from sonofuse.simulation.simulate import simulate
lazy from sonofuse.tissue.characterize import characterize
lazy from sonofuse.tissue.comparison import TissueComparison
lazy from sonofuse.tissue.mixture.mixture import Mixture
lazy from sonofuse.tissue.result import Tissue
lazy from sonofuse.tissue.speckle.estimate import region_statistics, speckle
lazy from sonofuse.tissue.speckle.result import Speckle

__all__ = [
    "Cohort",
    "Evaluation",
    "Fusion",
    "Grid",
    "Image",
    "InputError",
    "Mixture",
    "Model",
    "Mosaic",
    "PointSet",
    "PreparedScan",
    "Segmentation",
    "Speckle",
    "Tissue",
    "TissueComparison",
    "__version__",
    "apply",
    "batch",
    "characterize",
    "convert",
    "demo",
    "edge_map",
    "evaluate",
    "export",
    "find_landmarks",
    "info",
    "load_model",
    "mosaic",
    "prepare",
    "read",
    "region_statistics",
    "register",
    "segment",
    "simulate",
    "speckle",
    "train",
    "write",
]
