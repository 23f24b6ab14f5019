"""Models that order labels."""
