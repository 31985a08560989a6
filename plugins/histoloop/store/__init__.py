"""Where slides and their annotations live."""
