"""Procedural hearts, and the scanners that image them."""
