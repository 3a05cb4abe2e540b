"""Registration of any organ without training."""

from sonofuse.registration.unlearned.methods import METHODS, best_method
from sonofuse.registration.unlearned.pipeline import align

__all__ = ["METHODS", "align", "best_method"]
