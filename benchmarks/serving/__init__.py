"""The server under load, and what else puts a model to work."""
