"""Smaller models that answer as a larger one does."""
