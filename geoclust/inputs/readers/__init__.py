"""Reading vector layers, tables and rasters."""
