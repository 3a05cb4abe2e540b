"""`segment`: the structures that the bundled models see, as labels, meshes and volumes."""
