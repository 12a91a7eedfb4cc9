"""One loop, and what is plugged into it. Only this package and its back end import torch."""
