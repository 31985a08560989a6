"""The columns that say which object a row of measurements is, and where it lies."""

FILE_NUMBER, FILENAME, LAYER, ELEMENT_ID = "file number", "filename", "layer", "element id"
CENTROID = ("x_centroid", "y_centroid")
BOX = ("left (pixels)", "top (pixels)", "right (pixels)", "bottom (pixels)")
