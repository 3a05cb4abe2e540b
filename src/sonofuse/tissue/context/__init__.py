"""What a voxel's surroundings say: the gain, each class's prior, and shadows."""
