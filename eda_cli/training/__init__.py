"""One training loop for all tasks. Each task supplies its examples and its loss."""
