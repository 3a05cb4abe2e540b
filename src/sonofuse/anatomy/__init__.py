"""The structures of the heart, and the pose of a labelled organ."""
