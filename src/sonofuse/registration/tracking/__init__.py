"""Echoes that move: choosing a frame, following a sequence, and live frames."""
