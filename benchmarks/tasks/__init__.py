"""Every task on real data: its scores, and what decoding costs."""
