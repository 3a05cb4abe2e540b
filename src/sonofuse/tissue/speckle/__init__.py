"""Nakagami and homodyned K parameters, in windows and in regions."""
