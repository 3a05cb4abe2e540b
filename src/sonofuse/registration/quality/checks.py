"""The evidence on which an estimate rests: what each piece means, and what a user can do if it is the worst."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


class Meaning(NamedTuple):
    text: str
    unit: str
    sign: int
    """1 if a larger value means a larger error, and -1 if a smaller."""
    advice: str = ""


_POINTS = "Check the overlay; if it is wrong, pick point pairs in the report."
CLOSER = "Pick point pairs in the report or give a closer --start, and check that both images show the same anatomy."
_RIVAL = f"Another pose fits about as well. {_POINTS}"
_LOOSE = f"The walls in view hold the pose only loosely. {_POINTS}"
_UNLIKE = (
    "The echo's walls match the scan's only roughly. Check that both show the same heart at the same phase; "
    "if they do, a clearer echo or point pairs, picked in the report, will help."
)
_UNSURE = "The model is not sure that the {} shows the organ that it knows. Check the image, its modality and spacing."
_TURNED = f"The result is turned away from where the models see the ventricles. {_POINTS}"

MEANINGS = {
    "echo_confidence": Meaning(
        "How sure the echo's model is of the organ", "log-odds", -1, _UNSURE.format("echo")
    ),
    "scan_confidence": Meaning(
        "How sure the scan's model is of the organ", "log-odds", -1, _UNSURE.format("scan")
    ),
    "wall_match": Meaning("How closely the walls' shapes match, from 0 to 1", "", -1, _UNLIKE),
    "chamber_match": Meaning("The share of the echo's chamber that lands on the scan's", "", -1, _UNLIKE),
    "wall_offset": Meaning(
        "How far apart the two images show a wall, beyond its mean offset", "mm", 1, _UNLIKE
    ),
    "overlap": Meaning(
        "The share of what is compared that both images see",
        "",
        -1,
        "The two images share too little to pin the pose down. Use images that show more of the organ; or, if you "
        "gave --start, check that it puts them together.",
    ),
    "size_mismatch": Meaning(
        "The ratio of the organ's two sizes",
        "",
        1,
        "The organ differs in size between the images. Check both spacings, and that both show the same phase.",
    ),
    "length_mismatch": Meaning(
        "The ratio of the chamber's two lengths",
        "",
        1,
        "The chamber is longer in one image than in the other. Check both spacings, the phase, and that neither "
        "image cuts it off.",
    ),
    "contraction": Meaning(
        "How far the walls had to move in or out",
        "mm",
        1,
        "The heart is at another phase in the echo than in the scan. Choose --frame or --phase to match.",
    ),
    "roll_mismatch": Meaning("The roll about the long axis from the models' poses", "°", 1, _TURNED),
    "tilt_mismatch": Meaning("The angle between the models' long axes", "°", 1, _TURNED),
    "margin": Meaning(
        "How much worse the next best pose fits, as a share of the result's score", "", -1, _RIVAL
    ),
    "rivals": Meaning("How far off the poses lie that fit nearly as well", "mm", 1, _RIVAL),
    "looseness": Meaning("How far the pose can move before the fit is a tenth worse", "mm", 1, _LOOSE),
    "disagreement": Meaning("How far from the result fits to parts of the walls end", "mm", 1, _LOOSE),
    "mirror_match": Meaning("How well the echo's mirror image fits, against the echo", "", 1, _UNLIKE),
    "size": Meaning("The side of a cube as large as the organ, or as the view", "mm", 1),
    "slice_thickness": Meaning("The scan's coarsest spacing", "mm", 1),
    "chambers": Meaning("How many chambers were fitted", "", -1),
    # The user's points.
    "pairs": Meaning("How many point pairs were fitted", "", -1),
    "pair_residual": Meaning("How far apart their own best fit leaves them, on average", "mm", 1),
    # A frame that is followed.
    "first_error": Meaning("The expected error of the frame that was laid on the scan", "mm", 1),
    "first_bound": Meaning("Its error bound", "mm", 1),
    "frame_match": Meaning(
        "How closely this frame matches that one, from 0 to 1",
        "",
        -1,
        "This frame is unlike the one that was laid on the scan. Check the probe's contact and position.",
    ),
    "frame_step": Meaning(
        "How far the walls have moved since the last frame",
        "mm",
        1,
        "The heart has moved far since the last frame. Hold the probe steady, or record at a higher rate.",
    ),
    # The methods that need no model.
    "shared_structure": Meaning(
        "How alike the edges' directions are, from 0 to 1",
        "",
        -1,
        f"The images have little in common. {CLOSER}",
    ),
    "agreement": Meaning(
        "The share of the echo's blocks that, matched alone, agree with the result",
        "",
        -1,
        f"Few parts of the echo, matched on their own, agree with the result. {CLOSER}",
    ),
    "block_drift": Meaning(
        "How far from the result a fit to those blocks lies",
        "mm",
        1,
        f"The parts of the echo, matched on their own, lead to another pose. {CLOSER}",
    ),
    "volume_change": Meaning(
        "The largest local change of volume, as a factor",
        "",
        1,
        "The deformation squeezes or stretches part of the echo more than tissue would. Try --rigid.",
    ),
}


@dataclass(frozen=True)
class Check:
    """One piece of evidence."""

    name: str
    value: float

    @property
    def meaning(self) -> Meaning:
        return MEANINGS.get(_key(self.name), Meaning("", "", 1))


class Checks(tuple[Check, ...]):
    """All the evidence on one registration. A check can also be looked up by its name."""

    @classmethod
    def from_values(cls, values: Mapping[str, float]) -> Checks:
        return cls(Check(name, float(value)) for name, value in values.items())

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self:
            raise KeyError(f"{key!r} is not among the checks {', '.join(check.name for check in self)}")
        return next(check for check in self if _key(check.name) == _key(key))

    def __contains__(self, key: object) -> bool:
        return any(_key(check.name) == _key(key) if isinstance(key, str) else check == key for check in self)


def _key(name: str) -> str:
    """The manual and the report write names with spaces."""
    return name.replace(" ", "_")
