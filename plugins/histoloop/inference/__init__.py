"""The stream from a slide to outlines."""
