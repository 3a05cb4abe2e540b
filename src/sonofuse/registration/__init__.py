"""Starts, similarities, rigid and deformable fits, and the verdict."""
