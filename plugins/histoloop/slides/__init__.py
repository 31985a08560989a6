"""Pixels from slide files, at any scale."""
