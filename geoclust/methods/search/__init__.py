"""Multilevel partitioning into connected regions, for kmeans, districts and contiguous."""
