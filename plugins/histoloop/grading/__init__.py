"""Kidney biopsies: measurements from outlines, and the Banff scores that follow from them."""
