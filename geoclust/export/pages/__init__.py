"""Web pages: the map of a result, and the comparison of methods."""
