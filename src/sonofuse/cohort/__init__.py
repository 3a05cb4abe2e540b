"""Many cases: running, resuming and summaries."""
