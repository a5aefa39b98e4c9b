"""Data file formats (GeoPackage, GeoTIFF, tables, graphs), and their atomic writing."""
