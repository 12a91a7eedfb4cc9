"""The torch back end: the same models, with gradients."""
