"""Embedding models beside sentence-transformers, search and near-duplicates."""
