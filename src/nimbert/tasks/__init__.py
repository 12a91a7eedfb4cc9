"""A file for each task: its head, its loss, its results and how int8 may change them."""
