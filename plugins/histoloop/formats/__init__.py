"""Annotation files and slide tables, to and from plain values."""
