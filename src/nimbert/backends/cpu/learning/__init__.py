"""Training on the engine: a recorded model is lowered to a forward and a backward list of kernel calls
(`passes`), with all three matrix products of each linear layer in int8 (`products`, `columns`)."""
