"""Comparing several raters' marks on the same slides, and their consensus."""
