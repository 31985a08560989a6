"""The parts of speed.py, and what they share."""
