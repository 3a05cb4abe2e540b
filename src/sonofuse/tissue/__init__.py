"""Tissue characterization: the probability of tissue, and the statistics of speckle."""
