"""Slides, annotations and results on a Girder server."""
