"""Choosing tokens one after another, for many texts at once."""
