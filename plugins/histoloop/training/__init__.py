"""From outlined slides to fitted weights."""
