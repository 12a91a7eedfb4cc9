"""The divisor of a classifier's logits that makes its scores mean what they say."""

import torch
from torch import Tensor
from torch.nn import functional

_SPAN = (-1.0, 1.0)  # as powers of ten


def fit_temperature(logits: Tensor, targets: Tensor) -> float:
    """As in Platt scaling, targets are softened: a few rows that are all right do not prove certainty."""
    logits, targets = logits.cpu().double(), targets.cpu()
    doubt = 1 / (len(targets) + 2)

    def best_of(low: float, high: float) -> float:
        powers = torch.linspace(low, high, 21).tolist()
        return min(  # type: ignore[no-any-return]
            powers,
            key=lambda p: functional.cross_entropy(logits / 10**p, targets, label_smoothing=doubt).item(),
        )

    rough = best_of(*_SPAN)
    return float(10 ** best_of(rough - 0.1, rough + 0.1))
