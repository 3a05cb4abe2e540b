"""The structures of the heart that the simulator draws and the bundled models know."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sonofuse.core.errors import InputError


class Roles(NamedTuple):
    """The labels that play each part; 0 where none does."""

    cavity: int
    wall: int
    adjacent: int


STRUCTURES = {"rv": 1, "myocardium": 2, "lv": 3, "la": 4, "ra": 5, "aorta": 6, "pulmonary": 7}
"""The first three are numbered as in ACDC. The aorta is its ascending part, and the atria have no veins."""
RV, MYOCARDIUM, LV, LA, RA, AORTA, PULMONARY = STRUCTURES.values()
TITLES = {
    RV: "Right ventricle",
    MYOCARDIUM: "Myocardium",
    LV: "Left ventricle",
    LA: "Left atrium",
    RA: "Right atrium",
    AORTA: "Aorta",
    PULMONARY: "Pulmonary artery",
}
ROLES = Roles(cavity=LV, wall=MYOCARDIUM, adjacent=RV)
LANDMARKS = ("apex", "base", "septal", "lateral")
HEART_LANDMARKS = (*LANDMARKS, "mitral", "aortic")
"""The last two are the centres of those valves."""


def label_numbers(labels: Sequence[int | str] | int | str) -> list[int]:
    """Labels given by number or by a structure's name, in a list or as text such as `1,lv`."""
    words = re.split(r"[\s,;]+", str(labels).strip()) if isinstance(labels, str | int) else labels
    numbers = [str(STRUCTURES.get(str(word).lower(), word)) for word in words]
    if not numbers or not all(re.fullmatch(r"-?\d+", number) for number in numbers):
        remedy = f"Write them like 1,2, or name structures: {', '.join(STRUCTURES)}."
        raise InputError(None, "The labels {} are not whole numbers or names", remedy, labels)
    return [int(number) for number in numbers]
