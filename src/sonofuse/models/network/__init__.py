"""A small convolutional network that finds the heart in the probe's frame, for forests to map."""
