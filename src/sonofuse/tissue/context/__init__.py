"""What a voxel's surroundings say: gain, walls and shadows."""
