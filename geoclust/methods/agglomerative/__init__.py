"""Hierarchical clustering in which only adjacent clusters merge."""
