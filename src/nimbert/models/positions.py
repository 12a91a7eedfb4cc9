"""The ways to tell a model where a token is without learning a vector for each place."""

import numpy as np

from nimbert.backends.ops import Distances, Floats, Rotation
from nimbert.models.config import ModelConfig


def sinusoids(positions: int, width: int) -> Floats:
    """As Marian lays them out: all the sines, then all the cosines."""
    angles = np.arange(positions)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return np.hstack((np.sin(angles), np.cos(angles)[:, : width // 2])).astype(np.float32)


def rotation(config: ModelConfig, *, local: bool) -> Rotation:
    return Rotation(config.attention_width // config.heads, config.rotary_bases[local], config.positions)


def distances(config: ModelConfig, table: str, *, causal: bool) -> Distances:
    """T5's buckets: one for each small distance, then ever wider ones. Keys ahead have their own half."""
    behind = np.arange(-config.farthest, config.farthest + 1)
    count = config.buckets if causal else config.buckets // 2
    length, exact = np.maximum(behind, 0) if causal else np.abs(behind), count // 2
    share = np.log(np.maximum(length, 1) / exact) / np.log(config.farthest / exact)
    wide = np.minimum(exact + (share * (count - exact) + 1e-9).astype(int), count - 1)
    buckets = np.where(length < exact, length, wide) + (0 if causal else count * (behind < 0))
    return Distances(table, tuple(buckets.tolist()))
