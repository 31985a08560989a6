"""Measures of outlined objects and of their slide. `slide.measure_slide` is the entry."""
