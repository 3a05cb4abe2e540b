"""Edge models: finding the organ, channels, structured forests and their training."""
