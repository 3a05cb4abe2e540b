"""The structures of the heart that the simulator draws and the bundled models know."""

from sonofuse.anatomy.pose import Roles

RV, MYOCARDIUM, LV, OTHER_BLOOD = 1, 2, 3, 4
"""The first three are numbered as in ACDC. The last is the atria and great vessels."""
ROLES = Roles(cavity=LV, wall=MYOCARDIUM, adjacent=RV)
