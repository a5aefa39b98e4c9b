"""From files and frames to features and an adjacency matrix."""
