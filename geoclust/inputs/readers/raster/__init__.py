"""Rasters as columns and as units. These modules need the extra `raster`."""
