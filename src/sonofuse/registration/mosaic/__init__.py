"""Several echoes of one heart, joined into a wider view."""
