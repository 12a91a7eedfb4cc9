"""One loop, and what is plugged into it."""
