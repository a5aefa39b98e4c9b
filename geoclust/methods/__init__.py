"""Estimators that compute labels from features and an adjacency matrix."""
