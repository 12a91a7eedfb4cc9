"""The CPU engine: a model is recorded once (`graph`), lowered to a list of calls to generated
kernels (`lowering`, `kernels`) and replayed on chunks of tokens without the GIL (`program`)."""
