"""Running a model a few tokens at a time, with the keys and values of earlier ones kept."""
