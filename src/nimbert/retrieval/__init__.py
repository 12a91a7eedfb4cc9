"""Finding texts by their vectors: indexes on disk, and near-duplicates."""
