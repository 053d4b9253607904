"""One image from its files to its outputs, in three stages that a batch can overlap: load, compute, save."""
