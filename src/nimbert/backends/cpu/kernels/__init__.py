"""The engine's kernels, written with `codegen`.

A row's result never depends on its neighbours, its place in a tile or the thread that computes it.
That is what makes an answer the same, bit for bit, in any batch.
"""
