"""Between pixels and polygons: trace, stitch, tidy and rasterise."""
