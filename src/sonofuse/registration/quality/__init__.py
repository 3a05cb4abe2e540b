"""How far off a registration probably is: the evidence, its calibration, and the verdict."""
