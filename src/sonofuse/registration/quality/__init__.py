"""Whether to trust a registration."""
