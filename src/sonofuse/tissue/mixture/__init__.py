"""Mixtures of speckle distributions, fitted by expectation maximisation."""
