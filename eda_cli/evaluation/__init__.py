"""Measuring results against a truth, and beside the usual methods."""
