"""Scores computed from outlines."""
