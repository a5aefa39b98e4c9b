"""Computations along the river network."""
