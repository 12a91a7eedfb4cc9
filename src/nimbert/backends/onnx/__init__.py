"""The back end that writes a model as an ONNX graph."""
