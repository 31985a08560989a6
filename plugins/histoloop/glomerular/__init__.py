"""Numbering glomeruli across section levels, and scoring them by descriptors."""
