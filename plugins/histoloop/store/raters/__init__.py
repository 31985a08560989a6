"""Telling raters' layers apart, and keeping their consensus."""
