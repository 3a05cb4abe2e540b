"""Error measures and the paper's protocol."""
