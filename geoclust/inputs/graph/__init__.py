"""Building, validating and editing the adjacency graph."""
