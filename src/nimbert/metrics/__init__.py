"""Scores for predictions against the truth."""
