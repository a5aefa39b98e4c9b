"""The spatial units (polygons, points, cells or table rows) and geometric operations on them."""
