"""Users' tables of labels, and our tables of measurements."""
