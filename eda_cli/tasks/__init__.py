"""For each task: into the model's space, through the sampler, and back onto the original voxels."""
