"""The columns that say which object a row of measurements is, and those of a table of ratings."""

FILE_NUMBER, FILENAME, LAYER, ELEMENT_ID = "file number", "filename", "layer", "element id"
CENTROID = ("x_centroid", "y_centroid")
BOX = ("left (pixels)", "top (pixels)", "right (pixels)", "bottom (pixels)")

# A long table of ratings. Only the first three are always there.
ITEM, RATER, VALUE = "item", "rater", "value"
CHARACTERISTIC, ROUND, CLUSTER = "characteristic", "round", "cluster"
UNNAMED = "rating"
"""The characteristic of ratings that name none."""
