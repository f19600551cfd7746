"""How often a good answer is flagged, how often a bad one is not, and what judging costs."""
